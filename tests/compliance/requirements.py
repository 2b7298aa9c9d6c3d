"""Which of the suite's tests apply. Everything that it can switch on is on, except what is listed here."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

EXCLUDED = {
    "repeated_remote_col_foreign_keys": "PostgreSQL refuses a foreign key that names a column twice",
    "fetch_percent": "PostgreSQL has no FETCH ... PERCENT",
    "nvarchar_types": "PostgreSQL has no NVARCHAR",
    "foreign_keys_reflect_as_index": "PostgreSQL makes no index for a foreign key",
    "unique_index_reflect_as_unique_constraints": "PostgreSQL tells a unique index from a unique constraint",
    "reflect_indexes_with_ascdesc_as_expression": "PostgreSQL reports ASC and DESC as column options",
    "inline_check_constraint_reflection": "describes SQLite's parsing of its own DDL",
    "materialized_views_reflect_pk": "a materialized view has no primary key in PostgreSQL",
    "json_deserializer_binary": "the deserializer is given str, and not bytes",
    "dbapi_lastrowid": "PostgreSQL has no last row id; RETURNING is used",
}
OFF_BY_DEFAULT = """
    array_type autocommit check_constraint_reflection column_collation_reflection comment_reflection
    comment_reflection_full_unicode computed_columns_reflect_persisted computed_columns_stored
    constraint_comment_reflection create_or_replace_view create_table_as create_temp_table_as
    cross_schema_fk_reflection ctes ctes_with_update_delete ctes_with_values date_historic datetime_historic
    datetime_interval datetime_literals datetime_timezone datetime_timezone_historic default_schema_name_switch
    delete_from expression_server_defaults fetch_expression fetch_first fetch_no_order_by
    fetch_offset_with_options fetch_ties fk_constraint_option_reflection_ondelete_noaction
    fk_constraint_option_reflection_ondelete_restrict fk_constraint_option_reflection_onupdate_restrict
    float_or_double_precision_behaves_generically foreign_key_constraint_name_reflection
    foreign_key_constraint_option_reflection_ondelete foreign_key_constraint_option_reflection_onupdate
    has_temp_table identity_columns identity_columns_standard index_reflects_included_columns
    indexes_check_column_order indexes_with_expressions infinity_floats isolation_level json_type
    legacy_unconditional_json_extract materialized_views percent_schema_names
    precision_numerics_many_significant_digits precision_numerics_retains_significant_digits
    reflect_indexes_with_expressions reflect_table_options reflect_tables_no_columns reflects_pk_names
    regexp_match regexp_replace repeated_column_foreign_keys
    schema_create_delete server_defaults skip_autocommit_rollback supports_bitwise_and supports_bitwise_not
    supports_bitwise_or supports_bitwise_shift supports_bitwise_xor supports_distinct_on table_ddl_if_exists
    table_value_constructor temp_table_comment_reflection temp_table_names temporary_views time_timezone
    timestamp_microseconds tuple_in unicode_ddl unique_constraints_reflect_as_index update_from uuid_data_type
    views window_functions window_range window_range_non_numeric window_range_numeric
"""


class Requirements(SuiteRequirements):
    @property
    def computed_columns(self):
        return exclusions.warns_if("postgresql<18", "Computed column .* is being created as 'STORED'", assert_=False)

    @property
    def computed_columns_virtual(self):
        return exclusions.only_on("postgresql>=18")

    @property
    def computed_columns_default_persisted(self):
        return exclusions.only_on("postgresql<18")

    def get_order_by_collation(self, config):
        return "POSIX"


for name in OFF_BY_DEFAULT.split():
    setattr(Requirements, name, property(lambda self: exclusions.open()))
for name, reason in EXCLUDED.items():
    setattr(Requirements, name, property(lambda self, reason=reason: exclusions.closed(reason)))
