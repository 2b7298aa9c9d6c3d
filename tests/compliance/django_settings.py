"""For Django's own tests. `run_django.py` sets the variables."""

import os

import pqpool

server = pqpool.Conninfo.parse(os.environ["DATABASE_URL"])
DATABASES = {
    alias: {
        "ENGINE": os.environ["DATABASE_ENGINE"],
        "NAME": alias,
        "USER": server["user"],
        "HOST": server["host"],
        "PORT": server["port"],
        "PASSWORD": server.get("password", ""),
    }
    for alias in ("default", "other")
}
SECRET_KEY = "only for tests"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEFAULT_AUTO_FIELD = os.environ["DEFAULT_AUTO_FIELD"]
USE_TZ = False
