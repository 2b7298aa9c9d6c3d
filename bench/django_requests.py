"""Django's ORM on its own pool and on pqpool. Each call is a request, which ends its borrow."""

import asyncio
import contextlib
import functools
import importlib
import time
from dataclasses import replace

import uvloop
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections, transaction
from django.utils import timezone

import pqpool
from bench.cache import Case
from bench.contenders.base import Contender
from bench.django_site import STOCK, Article
from bench.workloads import Workload

ARTICLES, PAGE, SERVICE = 10_000, 50, 0.05
pages = importlib.import_module("bench.django_pages")  # only once Django is set up


def data():
    yield f"""create table articles (id bigint primary key, title varchar(100) not null, body text not null,
            views int not null, price numeric(8, 2) not null, is_public bool not null, created timestamptz not null);
        insert into articles select n, 'Article ' || n, repeat(md5(n::text), 4), 0, n / 4.0, true, now()
            from generate_series(0, {ARTICLES + PAGE}) n"""


class Stock(Contender):
    name, alias = "Django's pool", STOCK

    def open(self, url):
        given = pqpool.Conninfo.parse(url)
        database = connections.settings[self.alias]
        database.update(NAME=given["dbname"], USER=given["user"], HOST=given["host"], PORT=given["port"])
        database["OPTIONS"]["sslmode"] = given["sslmode"]
        self.articles = Article.objects.db_manager(self.alias)

    def close(self):
        connections[self.alias].close_pool()

    def end_request(self):
        connections[self.alias].close_if_unusable_or_obsolete()

    @contextlib.contextmanager
    def request(self):
        try:
            yield
        finally:
            self.end_request()

    @functools.cached_property
    def client(self):
        return pages.editor(self.alias)

    def visit(self, key):
        with self.request():
            return key if pages.visit(self.client, self.alias, key) else None

    def get(self, key):
        with self.request():
            return self.articles.get(id=key).id

    def page(self, key):
        with self.request():
            found = list(self.articles.filter(id__gte=key, is_public=True).order_by("id")[:PAGE])
            return found[-1].id - len(found) + 1

    def chosen(self, key):
        """Lists of many lengths, as `prefetch_related` makes."""
        with self.request():
            return min(self.articles.filter(id__in=range(key, key + 1 + key % PAGE)).values_list("id", flat=True))

    def save(self, key):
        with self.request(), transaction.atomic(self.alias):
            article = Article(key, "Changed", "Text", 1, 1, True, timezone.now())
            article.save(using=self.alias)
            return key

    def wait(self, key):
        with self.request():
            self.articles.get(id=key)
            time.sleep(SERVICE)
            return self.articles.get(id=key).id

    def write_and_wait(self, key):
        with self.request():
            self.articles.filter(id=key).update(title="Changed")
            time.sleep(SERVICE)
            return self.articles.get(id=key).id


class Tuned(Stock):
    name, alias = "Django's pool, binding and preparing", "tuned"


class Ours(Stock):
    name, alias = "pqpool.django", "pqpool.django"


class StockAsync(Stock):
    new_loop = staticmethod(uvloop.new_event_loop)

    async def open(self, url):
        super().open(url)

    async def close(self):
        super().close()

    async def wait(self, key):
        async with ThreadSensitiveContext():  # as Django's ASGI handler has around each request
            await self.articles.aget(id=key)
            await asyncio.sleep(SERVICE)
            article = await self.articles.aget(id=key)
            await sync_to_async(self.end_request)()
        return article.id

    async def write_and_wait(self, key):
        async with ThreadSensitiveContext():
            await self.articles.filter(id=key).aupdate(title="Changed")
            await asyncio.sleep(SERVICE)
            article = await self.articles.aget(id=key)
            await sync_to_async(self.end_request)()
        return article.id


class OursAsync(StockAsync):
    name, alias = Ours.name, Ours.alias


def work(title, method, callers=1):
    return Workload(title, method, callers, lambda n: n * 7 % ARTICLES, warm_up=300)


def all_saved(conn, count):
    found = conn.query_value("select count(*) from articles where views = 1")
    conn.execute("update articles set views = 0 where views = 1")
    return found == min(count, ARTICLES)


def cpu_and_time(limit, of_tuned=None):
    return ("both", Ours, Stock, limit), ("both", Ours, Tuned, of_tuned), ("time", Ours, Stock, None)


SAVE = replace(work("an atomic save", "save"), check_stored=all_saved)
CASES = {
    "get": Case(work("a get", "get"), cpu_and_time(0.85, 1)),
    "list": Case(work(f"a list of {PAGE}", "page"), cpu_and_time(0.85, 1)),
    "in_list": Case(work(f"`id__in`, with 1 to {PAGE} keys", "chosen"), cpu_and_time(None)),
    "threads": Case(work("a get, 32 threads", "get", 32), cpu_and_time(None)),
    "pages": Case(work("whole pages of the admin", "visit"), (("server", Ours, Stock, None), *cpu_and_time(None))),
    "save": Case(SAVE, cpu_and_time(None, 1)),
    "save_1ms": Case(SAVE, (("time", Ours, Stock, 0.8),), network="distant"),
    "views": Case(
        work("100 async views that read, wait 50 ms and read", "wait", 100), (("rate", OursAsync, StockAsync, 3),)
    ),
    "waits": Case(work("100 threads that do the same", "wait", 100), (("rate", Ours, Stock, None),)),
    "writing_views": Case(
        work("100 async views that write, wait 50 ms and read", "write_and_wait", 100),
        (("rate", OursAsync, StockAsync, 3),),
    ),
    "writing_threads": Case(work("100 threads that do that", "write_and_wait", 100), (("rate", Ours, Stock, 3),)),
}
