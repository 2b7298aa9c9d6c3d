from django.db import migrations, models

# The policy does not bind the table's owner, so only migrations run as the owner.
SECURITY = """
    grant select, insert on notes_note to notes_tenant;
    alter table notes_note enable row level security;
    create policy own on notes_note using (tenant = current_setting('app.tenant', true));
"""


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Note",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tenant", models.TextField(db_index=True)),
                ("text", models.TextField()),
            ],
        ),
        migrations.RunSQL(SECURITY, migrations.RunSQL.noop),
    )
