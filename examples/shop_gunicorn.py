"""gunicorn's settings for the shop. The workers keep their metrics in one folder, so that each can report them all."""

import os
import shutil
import tempfile

preload_app = True
worker_class = "uvicorn.workers.UvicornWorker"

if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:  # before prometheus_client is imported
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = os.environ["SHOP_OWN_FOLDER"] = tempfile.mkdtemp()


def child_exit(server, worker):
    from prometheus_client import multiprocess

    multiprocess.mark_process_dead(worker.pid)


def on_exit(server):
    if folder := os.environ.get("SHOP_OWN_FOLDER"):
        shutil.rmtree(folder)
