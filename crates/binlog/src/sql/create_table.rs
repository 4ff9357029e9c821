//! The answer to `SHOW CREATE TABLE`, which unlike `information_schema` hides no foreign key from
//! an account that may only read.

use millrace_schema::TableName;

use super::column::{ColumnText, charset_name};
use super::tokens::{Dialect, Token, Tokens};
use crate::definition::{Kind, SourceKey, SourceTable};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct CreateTable {
    /// Without cascades, which take other tables to work out.
    pub table: SourceTable,
    pub foreign_keys: Vec<ForeignKey>,
    /// An index returns the rows in the order of the key.
    pub is_ordered_by_key: bool,
    pub is_transactional: bool,
    pub is_system_versioned: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

/// What a foreign key does to the child's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Cascade,
    Set,
}

impl CreateTable {
    pub fn parse(text: &str, database: &str, dialect: Dialect) -> Option<Self> {
        let mut tokens = Tokens::new(text, dialect);
        tokens.expect("CREATE TABLE").and_then(|()| tokens.name())?;
        let mut options = tokens;
        options.skip();
        let after = |phrase| Some(options).and_then(|mut rest| rest.find(phrase).then_some(rest));
        let mut created = Self {
            is_transactional: after("ENGINE = InnoDB").is_some(),
            is_system_versioned: after("WITH SYSTEM VERSIONING").is_some(),
            ..Self::default()
        };
        created.table.charset = charset_name(&mut after("DEFAULT CHARSET =")?)?;
        tokens.list(|item| created.read_item(item, database).map(|()| item.skip_item()))?;
        Some(created)
    }

    fn read_item(&mut self, tokens: &mut Tokens<'_>, database: &str) -> Option<()> {
        if let Token::QuotedName(_) = tokens.peek()? {
            self.table.columns.push(ColumnText::read(tokens)?.column(&self.table.charset));
        } else if tokens.eat("PRIMARY KEY") {
            self.read_unique_key("PRIMARY".into(), tokens);
        } else if tokens.eat("UNIQUE KEY") {
            self.read_unique_key(tokens.name()?, tokens);
        } else if tokens.eat("CONSTRAINT") && tokens.find("FOREIGN KEY") {
            let columns = tokens.list(Tokens::name).filter(|_| tokens.eat("REFERENCES"))?;
            let (parent, parent_columns) =
                (tokens.table_name(database)?, tokens.list(Tokens::name)?);
            let [on_delete, on_update] = ["ON DELETE", "ON UPDATE"].map(|event| {
                let mut rest = *tokens;
                rest.find(event);
                (rest.expect("CASCADE").map(|()| Action::Cascade))
                    .or(rest.expect("SET").map(|()| Action::Set))
            });
            self.foreign_keys.push(ForeignKey {
                columns,
                parent,
                parent_columns,
                on_delete,
                on_update,
            });
        }
        Some(())
    }

    /// The server lists the primary key first.
    fn read_unique_key(&mut self, index: String, tokens: &mut Tokens<'_>) {
        let (mut is_whole, table) = (true, &mut self.table);
        let columns = tokens.list(|part| {
            let name = part.name()?;
            is_whole &= part.list(Tokens::digits).is_none();
            part.eat("DESC");
            Some(name)
        });
        let is_hashed = tokens.dialect.is_mariadb && tokens.find("USING HASH");
        table.has_hidden_columns |= is_hashed;
        let can_identify = |name: &String| {
            let column = table.place_of(name).map(|place| &table.columns[place]);
            column.is_some_and(|column| {
                !column.is_nullable && !matches!(column.kind, Kind::Float | Kind::Double)
            })
        };
        if let Some(columns) =
            columns.filter(|names| table.key.is_none() && names.iter().all(can_identify))
        {
            table.key = Some(SourceKey { index, columns });
            self.is_ordered_by_key = is_whole && !is_hashed;
        }
    }
}
