"""The officer's web console. Its pages are rendered here, and fetch nothing from elsewhere.

app.py        the routes, and the checks before every request
sessions.py   who is signed in, and the token against forged forms
provider.py   signing in at the institution's identity provider
pages.py      what each page shows, and what each form does
"""

from reticent_silo.console.app import serving_console

__all__ = ["serving_console"]
