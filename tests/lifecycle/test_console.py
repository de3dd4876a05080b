"""The console, in a real browser and as a client that means harm."""

import base64
import json
import os
import re
from pathlib import Path

import httpx
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.expected_conditions import staleness_of
from selenium.webdriver.support.wait import WebDriverWait

from consortium import OFFICER, files_holding, mark
from programs import program
from reticent.identity import Caller, Role
from reticent.identity.keys import ApiKeys
from reticent.release.withdrawal import withdrawals_of
from reticent.site.consent import ForgettingReceipt
from reticent.site.plan import Plan
from reticent_silo.console import pages, sessions
from serving_clients import client_tls, identity_provider
from sites import eventually

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
PHONE, DESK = (375, 740), (1100, 900)


class Browser:
    """Uses the keyboard alone. With RETICENT_PICTURES set to a folder, each page is saved there."""

    def __init__(self, driver):
        self.driver = driver

    @property
    def text(self):
        return self.driver.execute_script("return document.body.innerText")

    def tab_to(self, words):
        for _ in range(60):
            ActionChains(self.driver).send_keys(Keys.TAB).perform()
            label = "const one = document.activeElement; return (one.labels?.[0] ?? one).innerText"
            if self.driver.execute_script(label).strip().startswith(words):
                return self.driver.switch_to.active_element
        raise AssertionError(f"Tab does not reach {words}")

    def press(self, words):
        page = self.driver.find_element("tag name", "html")
        self.tab_to(words).send_keys(Keys.ENTER)
        WebDriverWait(self.driver, 120, 0.05, (Exception,)).until(staleness_of(page))

    def wait_for(self, words):
        WebDriverWait(self.driver, 200, 0.1, (Exception,)).until(lambda _: words in self.text)

    def check_page(self, name):
        for width, height in (PHONE, DESK):
            screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            assert self.driver.execute_script("return document.documentElement.scrollWidth") <= width, name
            if folder := os.environ.get("RETICENT_PICTURES"):
                whole = self.driver.execute_cdp_cmd("Page.captureScreenshot", {"captureBeyondViewport": True})
                Path(folder, f"{name}-{width}.png").write_bytes(base64.b64decode(whole["data"]))
        fetched = self.driver.execute_script(
            "return performance.getEntriesByType('resource').map(one => one.name)"
        )
        assert all(url.startswith(self.driver.execute_script("return location.origin")) for url in fetched)
        assert self.driver.title.endswith("Reticent") and not self.driver.find_elements("tag name", "img")


@pytest.fixture
def browser(monkeypatch):
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    options = webdriver.ChromeOptions()
    options.binary_location, options.accept_insecure_certs = program("chromium"), True
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server", only_loopback):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield Browser(driver)


@pytest.mark.slow
def test_an_officer_approves_signs_off_forgets_and_withdraws_in_a_browser(consortium, browser):
    a = consortium.a
    notes = a.policy["datasets"]["default"] | {"size": 20}
    a.allow(approval="manual", datasets={"default": notes}, populations={"patients": {"epsilon": 20}})
    browser.driver.get(f"https://{a.console}/")
    browser.check_page("sign-in")
    browser.tab_to("Your officer's key").send_keys(a.key())
    browser.press("Sign in")
    assert "No job waits for you" in browser.text

    job = consortium.submit(name="letters", purpose=f"Draft letters {MARKUP}", privacy={"epsilon": 8})
    browser.wait_for("A job waits for your approval")  # with no reload
    browser.check_page("waiting")
    browser.press("Review letters")
    assert MARKUP in browser.text and "ε = 8" in browser.text and "The cap is 20" in browser.text
    browser.check_page("approve")
    browser.press("Approve this job")
    browser.check_page("running")

    browser.wait_for("I have read the report")
    browser.press("Read the report")
    assert "Awaiting sign-off" in browser.text and MARKUP in browser.text
    browser.check_page("draft")
    browser.driver.back()
    browser.check_page("sign-off")
    browser.tab_to("I have read the report").send_keys(Keys.SPACE)
    browser.press("Sign the model off")
    assert consortium.ended(job) == ("released", "")

    member = Plan.read(a.state / "jobs" / job / "plan.json").probes.members[0].subject
    theirs = member, mark("a", int(member[-3:]))
    assert files_holding(a.state, *theirs)
    browser.wait_for("Go to the release")
    browser.press("People")
    browser.tab_to("The person's id").send_keys(member)
    browser.press("Find where")
    assert "was trained on their records" in browser.text and member not in browser.driver.current_url
    browser.check_page("people")
    browser.tab_to("I understand").send_keys(Keys.SPACE)
    browser.press("Forget this person")
    browser.check_page("receipt")
    saved = browser.tab_to("Save the signed receipt").get_attribute("href").partition(",")[2]
    receipt = ForgettingReceipt.parse(base64.b64decode(saved), "it")
    assert receipt.verify(consortium.members.credential("b").trust).institution == "a"
    assert receipt.train_again == [job] and files_holding(a.state, *theirs) == []

    browser.press("To decide")
    browser.check_page("to-train-again")
    browser.press("letters")
    browser.tab_to("Name").send_keys("production")
    browser.press("Point the name here")
    browser.check_page("release")
    browser.tab_to("Reason").send_keys(f"Consent was withdrawn {MARKUP}")
    browser.tab_to("I understand").send_keys(Keys.SPACE)
    browser.press("Withdraw this model")
    assert f"withdrawn by a: Consent was withdrawn {MARKUP}" in browser.text
    eventually(lambda: withdrawals_of(consortium.b.folder_of(job)))

    for section, shown in (
        ("Jobs", "released"),
        ("Releases", "withdrawn"),
        ("Budget", "The cap is 20"),
        ("Log", OFFICER),
    ):
        browser.press(section)
        assert shown in browser.text
        browser.check_page(section.lower())
    decided = [one["action"] for one in a.logged() if OFFICER in one["who"]]
    assert {"approved", "signed off", "forgot a person", "moved an alias", "withdrew"} <= set(decided)
    browser.press("Sign out")
    browser.driver.get(f"https://{a.console}/jobs")
    assert "Your officer's key" in browser.text


def client(site, pem=None, **options):
    tls = client_tls(site.pki, pem)
    return httpx.Client(base_url=f"https://{site.console}", verify=tls, trust_env=False, **options)


def csrf(http):
    return re.search(r'name="csrf" value="(\w+)"', http.get("/people").text)[1]


@pytest.fixture
def waiting_job(consortium):
    consortium.b.allow(approval="manual")
    consortium.a.allow(approval="manual")
    shown = consortium.b.waiting(job := consortium.submit(privacy={"epsilon": 1}), "approval")
    yield job, shown["digest"]
    assert consortium.b.jobs.decisions(job) == []
    consortium.analyst.cancel(job)
    consortium.ended(job)


def test_only_an_officer_of_the_site_sees_a_page_and_only_its_own_forms_change_anything(
    consortium, waiting_job
):
    a, b = consortium.sites
    job, digest = waiting_job
    form = {"digest": digest, "confirmed": "yes", "reason": "because", "subject": "x", "name": "x"}
    routes = [(method, path.format(job=job)) for method, path, _ in pages.ROUTES]
    keys = (b.key(Role.READER), 403), (b.key(Role.CURATOR), 403), (a.key(), 401)
    strangers = [(client(b, headers={"Authorization": f"Bearer {key}"}), status) for key, status in keys]
    strangers += [(client(b, b.pki / f"{role}.pem"), 403) for role in ("reader", "analyst", "silo")]
    for http, status in strangers:
        with http:
            assert {http.request(*route, data=form).status_code for route in routes} == {status}
    with client(b) as http:
        assert {http.request(*route, data=form).status_code for route in routes} == {303, 401}
        assert [http.post("/sign-in", data={"key": key}).status_code for key, _ in keys] == [403, 403, 401]
        assert not http.cookies
    with client(b, a.pki / "officer.pem") as http, pytest.raises(httpx.TransportError):
        http.get("/")

    key, entry = ApiKeys(b.pki).issue(Role.OFFICER)
    with client(b) as http, client(b, b.pki / "officer.pem") as other:
        cookie = http.post("/sign-in", data={"key": key}).headers["set-cookie"].lower()
        assert "secure" in cookie and "httponly" in cookie and key.lower() not in cookie
        for token in ("", "0" * 64, csrf(other)):
            assert {
                http.post(path, data=form | {"csrf": token}).status_code
                for method, path in routes
                if method == "POST"
            } == {403}
        approve, form = f"/jobs/{job}/approve", form | {"csrf": csrf(http)}
        assert http.post(approve, data=form, headers={"Origin": "https://127.0.0.1:1"}).status_code == 403
        assert "has changed" in http.post(approve, data=form | {"digest": ""}).text
        assert http.post(approve, data=form | {"reason": "x" * 20000}).status_code == 400
        assert http.get("/jobs/..%2F..%2Fsite.sqlite/report").status_code == 404
        ApiKeys(b.pki).revoke(entry)
        assert http.post(approve, data=form).status_code == 401
    with httpx.Client(verify=client_tls(b.pki), trust_env=False) as http:  # nor is an officer a reader
        assert (
            http.get(
                f"https://{b.https}/v1/models", headers={"Authorization": f"Bearer {b.key()}"}
            ).status_code
            == 403
        )


def test_an_officer_signs_in_at_the_identity_provider(consortium):
    b = consortium.b
    with identity_provider(b.pki / "retriever.pem") as provider:
        oidc = {"issuer": provider.url, "audience": "reticent", "ca": "pki/root.crt", "officers": ["Privacy"]}
        b.stop("silo")
        b.configure("silo", console={"https": b.console, "oidc": oidc | {"url": f"https://{b.console}"}})
        b.start("silo")

        def back(http, **claims):
            return provider.authorize(http.get("/sign-in/provider").headers["location"], **claims)

        with client(b) as http, client(b) as other:
            assert http.get(back(http, groups=["cardiology"])).status_code == 403
            assert http.get(back(http, groups=["privacy"], nonce="another")).status_code == 401
            assert http.get(back(other, groups=["privacy"])).status_code == 401  # begun in another browser
            assert http.get("/").status_code == 303
            assert http.get(back(http, groups=["privacy"], name="Officer Two")).status_code == 303
            assert "Officer Two" in http.get("/").text
    assert "Officer Two (token:ada)" in json.dumps(b.logged())


def test_a_session_ends_when_it_is_idle_or_old():
    now = 0
    kept = sessions.Sessions(lambda: now)
    refreshing, used = kept.begin("one"), kept.begin("two")
    while now < sessions.LONGEST_SECONDS:
        now += sessions.IDLE_SECONDS
        assert kept.credential(used, in_use=True) == "two"
        assert (kept.credential(refreshing, in_use=False) is None) == (now > sessions.IDLE_SECONDS)
    now += 1
    assert kept.credential(used, in_use=True) is None
    officer = Caller("a", Role.OFFICER, "key:1")
    assert kept.csrf_token(officer, used) != kept.csrf_token(officer, refreshing)
