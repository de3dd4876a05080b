// Keeps each part marked `data-live` up to date. The pages work without it.
// A part whose mark has a value holds forms: the whole page is loaded again, only when that value changes.
const parts = (page) => [...page.querySelectorAll("[data-live]")];

async function refresh() {
  if (document.hidden) return;
  const response = await fetch(location.pathname, { headers: { "X-Refresh": "1" } });
  if (response.redirected || response.status === 401) return location.assign("/sign-in");
  if (!response.ok) return;
  const fresh = parts(new DOMParser().parseFromString(await response.text(), "text/html"));
  parts(document).forEach((part, at) => {
    const same = part.dataset.live ? part.dataset.live === fresh[at].dataset.live : part.isEqualNode(fresh[at]);
    if (same) return;
    if (part.dataset.live) return location.replace(location.pathname);
    const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
    part.replaceWith(fresh[at]);
    if (focused) [...fresh[at].querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  });
}

if (parts(document).length) setInterval(() => refresh().catch(() => {}), 2000);
