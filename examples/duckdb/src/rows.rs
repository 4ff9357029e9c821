//! Applies mutations, by way of a temporary table where they need SQL.

use duckdb::Connection;
use duckdb::arrow::array::RecordBatch;
use millrace_node::sink::{Column, Mutation, SinkError, TableSpec, WriteMode};

use crate::sql::{Target, quoted};

const INCOMING: &str = "temp.main.incoming";

pub fn apply(
    connection: &Connection,
    target: &Target,
    table: &TableSpec,
    mutation: Mutation,
) -> Result<(), SinkError> {
    let is_same =
        |column: &Column| format!("stored.{0} IS NOT DISTINCT FROM sent.{0}", quoted(&column.name));
    let same_key = table.key_columns().map(is_same).collect::<Vec<_>>().join(" AND ");
    let (rows, actions) = match mutation {
        Mutation::Append(rows) => {
            return append(
                connection,
                [&target.catalog, &target.name.database, &target.name.table],
                rows,
            );
        }
        Mutation::Staged { .. } => unreachable!("the sink has no staging"),
        Mutation::Delete(keys) => (keys, "WHEN MATCHED THEN DELETE".into()),
        Mutation::Upsert { rows, mode } => (rows, upsert_actions(table, &mode)),
    };
    let names: Vec<_> = rows.schema().fields().iter().map(|field| quoted(field.name())).collect();
    connection.execute_batch(&format!(
        "CREATE OR REPLACE TEMP TABLE incoming AS SELECT {} FROM {target} LIMIT 0",
        names.join(", ")
    ))?;
    append(connection, ["temp", "main", "incoming"], rows)?;
    Ok(connection.execute_batch(&format!(
        "MERGE INTO {target} AS stored USING {INCOMING} AS sent ON {same_key} {actions}"
    ))?)
}

fn upsert_actions(table: &TableSpec, mode: &WriteMode) -> String {
    let is_updated =
        |column: &&Column| mode.updated.as_ref().is_none_or(|ids| ids.contains(&column.id));
    let assignment = |column: &Column| format!("{0} = sent.{0}", quoted(&column.name));
    let assignments: Vec<_> = table.columns.iter().filter(is_updated).map(assignment).collect();
    let condition =
        mode.condition.and_then(|id| table.column(id)).map_or(String::new(), |column| {
            format!("AND (stored.{0} IS NULL OR sent.{0} >= stored.{0})", quoted(&column.name))
        });
    format!(
        "WHEN MATCHED {condition} THEN UPDATE SET {} WHEN NOT MATCHED THEN INSERT BY NAME",
        assignments.join(", ")
    )
}

fn append(
    connection: &Connection,
    [catalog, schema, table]: [&str; 3],
    rows: RecordBatch,
) -> Result<(), SinkError> {
    let mut appender = connection.appender_to_catalog_and_db(table, catalog, schema)?;
    appender.append_record_batch(rows)?;
    // Dropping it would flush too, but hide an error.
    Ok(appender.flush()?)
}
