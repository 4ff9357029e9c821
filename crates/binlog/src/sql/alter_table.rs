//! The clauses of `ALTER TABLE`.

use millrace_schema::TableName;

use super::column::ColumnText;
use super::tokens::Tokens;

/// They change how rows are found, checked or stored, but no row.
const INERT: &[&str] = &[
    "ADD INDEX",
    "ADD KEY",
    "ADD UNIQUE",
    "ADD FULLTEXT",
    "ADD SPATIAL",
    "ADD CHECK",
    "ADD PARTITION",
    "ALTER",
    "DROP CHECK",
    "ANALYZE PARTITION",
    "OPTIMIZE PARTITION",
];
/// The same, but further options may follow without a comma.
const INERT_OPTIONS: &[&str] = &[
    "ALGORITHM",
    "LOCK",
    "COMMENT",
    "AUTO_INCREMENT",
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
];
const INERT_PHRASES: &[&str] =
    &["ENGINE = InnoDB", "ENGINE InnoDB", "FORCE", "ENABLE KEYS", "DISABLE KEYS"];
/// After `ADD` or `DROP`, these start no column.
const OTHER_THAN_COLUMNS: &[&str] =
    &["PRIMARY", "FOREIGN", "CONSTRAINT", "PARTITION", "SYSTEM", "PERIOD", "VECTOR INDEX", "IF"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Clause {
    Inert,
    Add(ColumnText),
    Drop(String),
    Change {
        from: String,
        to: ColumnText,
    },
    RenameColumn {
        from: String,
        to: String,
    },
    /// The index of this name is no longer what it was.
    Index(String),
    RenameTable(TableName),
    /// With the other table that it names, if it does.
    Unknown(Option<TableName>),
}

impl Clause {
    pub(super) fn read_all(tokens: &mut Tokens<'_>, database: &str) -> Vec<Self> {
        let (mut clauses, mut sets_default) = (Vec::new(), false);
        while !tokens.is_at_end() {
            sets_default |= tokens.is_at_any(&["ALTER"]);
            let known =
                tokens.attempt(|ahead| Self::read(ahead, database).filter(|_| ahead.is_at_end()));
            clauses.extend(known.unwrap_or_else(|| {
                // As in EXCHANGE PARTITION p WITH TABLE other.
                let other = tokens.find("TABLE").then(|| tokens.table_name(database)).flatten();
                tokens.skip_item();
                vec![Self::Unknown(other)]
            }));
            tokens.eat(",");
        }
        // The default may be that of a new column, and so fill it.
        if sets_default && clauses.iter().any(|clause| matches!(clause, Self::Add(_))) {
            clauses.push(Self::Unknown(None));
        }
        clauses
    }

    fn read(tokens: &mut Tokens<'_>, database: &str) -> Option<Vec<Self>> {
        let is_other = |tokens: &Tokens<'_>| tokens.is_at_any(OTHER_THAN_COLUMNS);
        let clause = if tokens.eat_any(INERT) || tokens.attempt(skip_inert_constraint).is_some() {
            (!tokens.find("PARTITION BY")).then_some(Self::Inert)?
        } else if tokens.eat_any(&["DROP INDEX", "DROP KEY", "RENAME INDEX", "RENAME KEY"]) {
            tokens.eat("IF EXISTS");
            let index = tokens.name()?;
            tokens.skip_item();
            Self::Index(index)
        } else if tokens.eat_any(&["ADD COLUMN", "ADD"]) {
            (!is_other(tokens)).then_some(())?;
            let columns =
                tokens.list(ColumnText::read).or_else(|| Some(vec![ColumnText::read(tokens)?]))?;
            return Some(columns.into_iter().map(Self::Add).collect());
        } else if tokens.eat_any(&["DROP COLUMN", "DROP"]) {
            (!is_other(tokens)).then_some(())?;
            Self::Drop(tokens.name()?)
        } else if tokens.eat_any(&["MODIFY COLUMN", "MODIFY"]) {
            let to = ColumnText::read(tokens)?;
            Self::Change { from: to.name().into(), to }
        } else if tokens.eat_any(&["CHANGE COLUMN", "CHANGE"]) {
            Self::Change { from: tokens.name()?, to: ColumnText::read(tokens)? }
        } else if tokens.eat("RENAME COLUMN") {
            Self::RenameColumn {
                from: tokens.name().filter(|_| tokens.eat("TO"))?,
                to: tokens.name()?,
            }
        } else if tokens.eat_any(&["RENAME TO", "RENAME AS", "RENAME"]) {
            Self::RenameTable(tokens.table_name(database)?)
        } else {
            while tokens.eat_any(INERT_PHRASES) || tokens.attempt(skip_inert_option).is_some() {}
            Self::Inert
        };
        Some(vec![clause])
    }
}

fn skip_inert_constraint(tokens: &mut Tokens<'_>) -> Option<()> {
    tokens.expect("ADD")?;
    tokens.expect("CONSTRAINT").and_then(|()| tokens.name());
    let has = |word| { *tokens }.find(word);
    let cascades = has("CASCADE") || has("SET");
    (tokens.eat_any(&["UNIQUE", "CHECK"]) || tokens.eat("FOREIGN KEY") && !cascades).then_some(())
}

fn skip_inert_option(tokens: &mut Tokens<'_>) -> Option<()> {
    tokens.eat_any(INERT_OPTIONS).then_some(())?;
    tokens.eat("=");
    tokens.next().map(drop)
}
