//! StarRocks' DDL. `sqlparser` finds the tokens; its grammars lack StarRocks' table clauses.

mod alter_table;
mod column;
mod column_type;
mod create_table;
mod cursor;
mod expression;

use millrace_core::TxnId;

use self::cursor::Cursor;
pub use self::expression::{ColumnList, Expr, parse_column_list, parse_expression};
use crate::{Statement, TableName, check_name};

/// A statement that cannot be understood or carried out, with its place in the text.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SqlError(String);

/// Parses statements separated by semicolons. `database` completes names until a `USE`.
pub fn parse(sql: &str, database: Option<&str>) -> Result<Vec<Statement>, SqlError> {
    let mut parser = Parser { cursor: Cursor::new(sql)?, database: database.map(str::to_owned) };
    let mut statements = Vec::new();
    loop {
        while parser.cursor.eat(";") {}
        if parser.cursor.is_at_end() {
            break;
        }
        if parser.cursor.eat("USE") {
            parser.database = Some(parser.name()?);
        } else {
            statements.push(parser.statement()?);
        }
        if !parser.cursor.is_at_end() && !parser.cursor.eat(";") {
            return Err(parser.cursor.expected("the end of the statement"));
        }
    }
    if statements.is_empty() {
        return Err(SqlError("there is no statement to run".into()));
    }
    Ok(statements)
}

struct Parser {
    cursor: Cursor,
    database: Option<String>,
}

impl Parser {
    fn statement(&mut self) -> Result<Statement, SqlError> {
        let cursor = &mut self.cursor;
        if cursor.eat("CREATE TABLE") {
            self.create_table()
        } else if cursor.eat_any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
            let if_not_exists = cursor.eat("IF NOT EXISTS");
            Ok(Statement::CreateDatabase { name: self.name()?, if_not_exists })
        } else if cursor.eat("DROP TABLE") {
            let if_exists = cursor.eat("IF EXISTS");
            let name = self.table_name()?;
            self.cursor.eat("FORCE");
            Ok(Statement::DropTable { name, if_exists })
        } else if cursor.eat_any(&["DROP DATABASE", "DROP SCHEMA"]) {
            let if_exists = cursor.eat("IF EXISTS");
            let name = self.name()?;
            self.cursor.eat("FORCE");
            Ok(Statement::DropDatabase { name, if_exists })
        } else if cursor.eat("ALTER TABLE") {
            self.alter_table()
        } else if cursor.eat("RENAME TABLE") {
            self.rename_table()
        } else if cursor.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            self.truncate()
        } else if cursor.eat("DELETE FROM") {
            self.delete()
        } else if cursor.eat_any(&["OPTIMIZE TABLE", "OPTIMIZE"]) {
            Ok(Statement::Optimize { name: self.table_name()? })
        } else if cursor.eat("SHOW PARTITIONS FROM") {
            Ok(Statement::ShowPartitions { name: self.table_name()? })
        } else if cursor.eat_any(&["SHOW DATABASES", "SHOW SCHEMAS"]) {
            Ok(Statement::ShowDatabases)
        } else if cursor.eat("SHOW TABLES") {
            let is_named = cursor.eat_any(&["FROM", "IN"]);
            let database = if is_named { self.name()? } else { self.default_database()? };
            Ok(Statement::ShowTables { database })
        } else if cursor.eat("SHOW CREATE TABLE") {
            Ok(Statement::ShowCreateTable { name: self.table_name()? })
        } else if cursor.eat_any(&["SHOW COLUMNS FROM", "DESCRIBE", "DESC"]) {
            Ok(Statement::ShowColumns { name: self.table_name()? })
        } else if cursor.eat("SHOW TRANSACTIONS") {
            Ok(Statement::ShowTransactions)
        } else if cursor.eat("COMMIT PREPARED") {
            Ok(Statement::CommitPrepared { txn: self.txn_id()? })
        } else if cursor.eat_any(&["ROLLBACK PREPARED", "ROLLBACK TRANSACTION"]) {
            Ok(Statement::RollbackTransaction { txn: self.txn_id()? })
        } else {
            Err(cursor.expected(
                "CREATE, ALTER, RENAME, DROP, TRUNCATE, DELETE FROM, OPTIMIZE, SHOW, DESCRIBE, \
                 COMMIT PREPARED or ROLLBACK TRANSACTION \
                 (to query a table, use a Delta Lake reader)",
            ))
        }
    }

    fn name(&mut self) -> Result<String, SqlError> {
        let name = self.cursor.identifier()?;
        check_name(&name).map_err(|cause| self.cursor.refuse(cause))?;
        Ok(name)
    }

    fn txn_id(&mut self) -> Result<TxnId, SqlError> {
        let cursor = &mut self.cursor;
        let digits = if cursor.is_at_string() { cursor.string()? } else { cursor.number()? };
        let cause = "name a transaction by its id, as SHOW TRANSACTIONS gives it";
        digits.parse().map(TxnId).map_err(|_| cursor.refuse(cause))
    }

    fn table_name(&mut self) -> Result<TableName, SqlError> {
        let first = self.name()?;
        if self.cursor.eat(".") {
            return Ok(TableName { database: first, table: self.name()? });
        }
        Ok(TableName { database: self.default_database()?, table: first })
    }

    fn default_database(&self) -> Result<String, SqlError> {
        let cause = "no database is selected: name it in the statement, as in db.table";
        self.database.clone().ok_or_else(|| self.cursor.refuse(cause))
    }
}
