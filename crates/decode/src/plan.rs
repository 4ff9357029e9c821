//! What can be settled before a body is read: which field feeds which column.

use foldhash::{HashMap, HashSet};
use millrace_schema::{Column, ColumnId, ColumnList, ColumnType, Expr, TableSpec, UnknownFields};

use crate::error::excerpt;
use crate::{DecodeError, Options};

/// One field of the body's records.
#[derive(Clone)]
pub(crate) struct Field {
    pub name: String,
    /// The parsed column that it feeds. A field without one is dropped.
    pub column: Option<usize>,
    /// Whether a format that goes by position has it.
    pub is_positional: bool,
}

pub(crate) struct Plan {
    /// The columns that the parser fills. Without expressions they are the table's. With them,
    /// they are its columns that are not computed, and as strings the other fields that are used.
    pub parsed: Vec<Column>,
    pub fields: Vec<Field>,
    /// Whether the request named the fields, rather than leaving that to the table or the body.
    pub has_named_fields: bool,
    pub unknown_fields: UnknownFields,
    /// By the index of the table's column.
    pub computed: HashMap<usize, Expr>,
    pub filter: Option<Expr>,
}

fn refuse(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError::Options(format!("header columns: {cause}"))
}

fn is_required(column: &Column) -> bool {
    !column.nullable && column.default.is_none()
}

fn collect_fields(expr: &Expr, names: &mut HashSet<String>) {
    match expr {
        Expr::Field(name) => drop(names.insert(name.to_lowercase())),
        Expr::Call(_, arguments) => arguments.iter().for_each(|each| collect_fields(each, names)),
        Expr::Cast(value, _) => collect_fields(value, names),
        Expr::Number(_) | Expr::Text(_) => {}
    }
}

impl Plan {
    pub fn new(table: &TableSpec, options: &Options) -> Result<Self, DecodeError> {
        let list = options.columns.as_deref().map(millrace_schema::parse_column_list).transpose();
        let ColumnList { fields: names, computed } = list.map_err(refuse)?.unwrap_or_default();
        let filter = options.filter.as_deref().map(millrace_schema::parse_expression).transpose();
        let filter =
            filter.map_err(|error| DecodeError::Options(format!("header where: {error}")))?;
        let mut all_names = names.iter().chain(computed.iter().map(|(name, _)| name));
        if all_names.any(|name| name.eq_ignore_ascii_case("__op")) {
            return Err(refuse("__op needs a primary key table"));
        }

        let has_named_fields = !names.is_empty();
        let policy = options.unknown_fields.unwrap_or(table.properties.unknown_fields());
        let mut plan = Self {
            parsed: Vec::new(),
            fields: Vec::new(),
            has_named_fields,
            unknown_fields: if has_named_fields { UnknownFields::Ignore } else { policy },
            computed: HashMap::default(),
            filter,
        };
        let by_name: HashMap<_, _> =
            table.columns.iter().map(|each| each.name.to_lowercase()).zip(0..).collect();
        for (name, expr) in computed {
            let no_column =
                || refuse(format_args!("{name} is computed, but is no column of {}", table.name));
            if plan
                .computed
                .insert(*by_name.get(&name.to_lowercase()).ok_or_else(no_column)?, expr)
                .is_some()
            {
                return Err(refuse(format_args!("{name} is computed twice")));
            }
        }
        plan.place_fields(table, names)?;
        Ok(plan)
    }

    pub fn has_expressions(&self) -> bool {
        !self.computed.is_empty() || self.filter.is_some()
    }

    fn place_fields(&mut self, table: &TableSpec, names: Vec<String>) -> Result<(), DecodeError> {
        let direct = (0..table.columns.len()).filter(|index| !self.computed.contains_key(index));
        self.parsed = direct.map(|index| table.columns[index].clone()).collect();
        let mut unfed: HashMap<_, _> =
            self.parsed.iter().map(|each| each.name.to_lowercase()).zip(0..).collect();
        let (direct_count, mut used, mut seen) =
            (self.parsed.len(), HashSet::default(), HashSet::default());
        self.computed.values().chain(&self.filter).for_each(|expr| collect_fields(expr, &mut used));

        let named = names.into_iter().map(|name| (name, true));
        let own = table.columns.iter().map(|each| (each.name.clone(), !each.is_auto_added));
        for (name, is_positional) in named.chain(own.filter(|_| !self.has_named_fields)) {
            let key = name.to_lowercase();
            let column = unfed.remove(&key).or_else(|| {
                let text = || {
                    Column::new(
                        ColumnId(u32::MAX),
                        name.clone(),
                        ColumnType::String { length_max: None },
                    )
                };
                used.contains(&key)
                    .then(|| self.parsed.push(text()))
                    .map(|()| self.parsed.len() - 1)
            });
            if !seen.insert(key) {
                return Err(refuse(format_args!("{name} is named twice")));
            }
            self.fields.push(Field { name, column, is_positional });
        }
        if unfed.len() == direct_count && self.computed.is_empty() {
            return Err(refuse(format_args!("it names no column of {}", table.name)));
        }
        if let Some(column) =
            unfed.values().map(|&index| &self.parsed[index]).find(|each| is_required(each))
        {
            return Err(refuse(format_args!(
                "it lacks {}, which is NOT NULL and has no DEFAULT",
                column.name
            )));
        }
        if self.has_expressions() {
            // A row that `where` leaves out may have NULLs anywhere.
            self.parsed.iter_mut().for_each(|column| column.nullable = true);
        }
        Ok(())
    }
}

/// What a name in a file's header is matched by, if no column has just that name.
pub fn header_key(name: &str) -> String {
    let words = name.split(|letter: char| letter.is_whitespace() || letter == '_' || letter == '-');
    words.flat_map(str::chars).flat_map(char::to_lowercase).collect()
}

/// The name of a file's column that has none, counted from 0.
pub fn unnamed_column(position: usize) -> String {
    format!("column_{}", position + 1)
}

/// What becomes of one of the fields that a body names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binding {
    Column(usize),
    Dropped,
    /// It has no name, so it must have no values. Spreadsheets leave such columns.
    Blank,
}

/// Matches the names that a body gives its fields to the plan's fields.
pub(crate) struct Binder {
    by_name: HashMap<String, Binding>,
    /// `None` where two fields have one key.
    by_key: HashMap<String, Option<Binding>>,
    required: Vec<(usize, String)>,
    ignores_unknown: bool,
}

impl Binder {
    pub fn new(plan: &Plan) -> Self {
        let (mut by_name, mut by_key) = (HashMap::default(), HashMap::default());
        for field in &plan.fields {
            let binding = field.column.map_or(Binding::Dropped, Binding::Column);
            by_name.insert(field.name.to_lowercase(), binding);
            by_key
                .entry(header_key(&field.name))
                .and_modify(|first| *first = None)
                .or_insert(Some(binding));
        }
        let required = plan.parsed.iter().enumerate().filter(|(_, column)| is_required(column));
        let required = required.map(|(index, column)| (index, column.name.clone())).collect();
        Self {
            by_name,
            by_key,
            required,
            ignores_unknown: plan.unknown_fields == UnknownFields::Ignore,
        }
    }

    pub fn bind(&self, names: &[String]) -> Result<Vec<Binding>, String> {
        let mut fed = HashSet::default();
        let mut bind_one = |(position, name): (usize, &String)| {
            let is_blank = name.trim().is_empty();
            let name = if is_blank { &unnamed_column(position) } else { name };
            let known = self.by_name.get(&name.to_lowercase()).copied();
            let shown = || excerpt(name.as_bytes());
            match known.or_else(|| *self.by_key.get(&header_key(name))?) {
                Some(Binding::Column(column)) if !fed.insert(column) => {
                    Err(format!("{:?} names a column for the second time", shown()))
                }
                Some(binding) => Ok(binding),
                None if self.ignores_unknown => Ok(Binding::Dropped),
                None if is_blank => Ok(Binding::Blank),
                None => Err(format!(
                    "the table has no column {:?}; to drop it, set unknown_fields to ignore",
                    shown()
                )),
            }
        };
        let bindings = names.iter().enumerate().map(&mut bind_one).collect::<Result<_, _>>()?;
        match self.required.iter().find(|(column, _)| !fed.contains(column)) {
            Some((_, name)) => {
                Err(format!("there is no column {name}, which is NOT NULL and has no DEFAULT"))
            }
            None if fed.is_empty() => Err("none of the names is a column of the table".into()),
            None => Ok(bindings),
        }
    }
}

/// The columns that none of `bindings` feeds.
pub(crate) fn unfed_columns(bindings: &[Binding], column_count: usize) -> Vec<usize> {
    let mut is_fed = vec![false; column_count];
    for binding in bindings {
        if let Binding::Column(column) = *binding {
            is_fed[column] = true;
        }
    }
    (0..column_count).filter(|&column| !is_fed[column]).collect()
}
