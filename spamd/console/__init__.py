"""The web console and its JSON API, in Flask. They read and change things through `admin`. Start at app.py.

app.py         builds the application: host checks, security headers, error pages
auth.py        who may make a request: logins, API tokens, CSRF, throttling
current.py     what a request can reach: the daemon, the store, the login session and its notices
params.py      reads and checks query parameters
formatting.py  numbers, times and verdicts as the pages show them; the templates' filters
charts.py      the geometry of the bar charts

The views are api.py, overview.py, messages.py, recall.py, review.py, thresholds.py, rules.py, learning.py,
digest.py, second_look.py, suspended.py, try_message.py and mine.py, a user's page.
Their templates are in `spamd.pages`.
"""
