from django.db import OperationalError
from django.http import JsonResponse
from django.urls import path

from examples.notes.models import Note
from pqpool.django import using_settings


def as_tenant(get_response):
    """A real site would take the tenant from the user who has signed in, and not trust a header."""

    def middleware(request):
        request.tenant = request.headers.get("X-Tenant", "")
        with using_settings({"role": "notes_tenant", "app.tenant": request.tenant}):
            return get_response(request)

    return middleware


async def notes(request):
    try:
        if request.method == "POST":
            note = await Note.objects.acreate(tenant=request.tenant, text=request.POST["text"])
            return JsonResponse({"id": note.id}, status=201)
        return JsonResponse({"notes": [note.text async for note in Note.objects.order_by("id")]})  # with no filter
    except OperationalError:
        return JsonResponse({"error": "the database is not available"}, status=503)


urlpatterns = [path("notes", notes)]
