"""Whole pages of Django's admin site, for a member of staff: its session, rights, queries and templates."""

from django.contrib import admin
from django.contrib.auth.models import Group, Permission, User
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.test import Client
from django.urls import path

from bench import django_site
from bench.django_site import Article


@admin.register(Article)
class ArticleAdmin(admin.ModelAdmin):
    list_display, list_filter, list_per_page = ("title", "price", "created"), ("is_public",), 25


urlpatterns = [path("admin/", admin.site.urls)]


def editor(alias):
    """A client that has logged in."""
    django_site.Router.alias = alias
    call_command("migrate", database=alias, verbosity=0)
    user, is_new = User.objects.get_or_create(username="editor", is_staff=True)
    if is_new:
        editors, article = Group.objects.create(name="editors"), ContentType.objects.get_for_model(Article)
        Permission.objects.create(codename="change_article", content_type=article)
        editors.permissions.set(Permission.objects.all())
        user.groups.add(editors)
    client = Client()
    client.force_login(user)
    return client


def visit(client, alias, key):
    """The front page, an article's form, a user's form and the list of users, in turn."""
    django_site.Router.alias = alias
    page = ["", f"bench/article/{key}/change/", "auth/user/1/change/", "auth/user/"][key % 4]
    return client.get(f"/admin/{page}").status_code == 200
