//! What can be settled before a body is read: which field feeds which column.

use foldhash::{HashMap, HashSet};
use millrace_schema::{Column, ColumnId, ColumnList, ColumnType, Expr, TableSpec, UnknownFields};

use crate::error::excerpt;
use crate::keyed::{OP_ALIAS, OP_ID, OP_NAME};
use crate::{DecodeError, Format, Options};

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
    /// The parsed columns that no field feeds.
    pub unfed_columns: Vec<usize>,
    /// The columns that the body must have, each with the reason.
    required: HashMap<ColumnId, &'static str>,
    /// Whether the request named the fields, rather than leaving that to the table or the body.
    pub has_named_fields: bool,
    pub is_partial: bool,
    pub unknown_fields: UnknownFields,
    /// By the index of the table's column.
    pub computed: HashMap<usize, Expr>,
    pub filter: Option<Expr>,
}

fn refuse(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError::Options(format!("header columns: {cause}"))
}

/// In a keyed table, a load of whole rows may be all deletes, which need only their keys.
fn required_columns(table: &TableSpec, options: &Options) -> HashMap<ColumnId, &'static str> {
    let needs_all = options.is_partial || !table.layout.is_keyed();
    let reason = |column: &Column| {
        let is_condition = |name: &String| column.is_named(name.trim_matches('`'));
        if table.layout.is_in_key(column.id) && (options.is_partial || column.default.is_none()) {
            Some("is in the key")
        } else if options.is_partial && options.merge_condition.as_ref().is_some_and(is_condition) {
            Some("is the merge_condition")
        } else {
            (needs_all && column.is_required()).then_some("is NOT NULL and has no DEFAULT")
        }
    };
    table.columns.iter().filter_map(|column| Some((column.id, reason(column)?))).collect()
}

/// The `columns` header, with one spelling of the operation, however the request gave that.
fn column_list(table: &TableSpec, options: &Options) -> Result<ColumnList, DecodeError> {
    let list = options.columns.as_deref().map(millrace_schema::parse_column_list).transpose();
    let mut list = list.map_err(refuse)?.unwrap_or_default();
    for name in list.fields.iter_mut().chain(list.computed.iter_mut().map(|(name, _)| name)) {
        if [OP_NAME, OP_ALIAS].iter().any(|op| name.eq_ignore_ascii_case(op)) {
            if !table.layout.is_keyed() {
                return Err(refuse(format_args!("{name} needs a primary key table")));
            }
            *name = OP_NAME.into();
        }
    }
    if let Some(condition) = &options.delete_if {
        let condition = millrace_schema::parse_expression(condition)
            .map_err(|error| DecodeError::Options(format!("header delete: {error}")))?;
        list.computed.push((OP_NAME.into(), Expr::Call("is true".into(), vec![condition])));
    }
    if options.is_partial && list.fields.is_empty() && matches!(options.format, Format::Json(_)) {
        return Err(refuse("a partial update from JSON must name its columns"));
    }
    Ok(list)
}

pub(crate) fn collect_fields(expr: &Expr, names: &mut HashSet<String>) {
    match expr {
        Expr::Field(name) => drop(names.insert(name.to_lowercase())),
        Expr::Call(_, arguments) => arguments.iter().for_each(|each| collect_fields(each, names)),
        Expr::Cast(value, _) => collect_fields(value, names),
        Expr::Number(_) | Expr::Text(_) => {}
    }
}

impl Plan {
    /// `logged` is `table` with its [`crate::logged_columns`].
    pub fn new(
        table: &TableSpec,
        logged: &TableSpec,
        options: &Options,
    ) -> Result<Self, DecodeError> {
        let ColumnList { fields: names, computed } = column_list(table, options)?;
        let filter = options.filter.as_deref().map(millrace_schema::parse_expression).transpose();
        let filter =
            filter.map_err(|error| DecodeError::Options(format!("header where: {error}")))?;

        let has_named_fields = !names.is_empty();
        let policy = options.unknown_fields.unwrap_or(table.properties.unknown_fields());
        let mut plan = Self {
            parsed: Vec::new(),
            fields: Vec::new(),
            unfed_columns: Vec::new(),
            required: required_columns(table, options),
            has_named_fields,
            is_partial: options.is_partial,
            unknown_fields: if has_named_fields { UnknownFields::Ignore } else { policy },
            computed: HashMap::default(),
            filter,
        };
        let by_name: HashMap<_, _> =
            logged.columns.iter().map(|each| each.name.to_lowercase()).zip(0..).collect();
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
        plan.place_fields(logged, names, options.has_op_field)?;
        Ok(plan)
    }

    pub fn has_expressions(&self) -> bool {
        !self.computed.is_empty() || self.filter.is_some()
    }

    /// The name of a parsed column and why the body must have it, if it must.
    fn need_for(&self, column: usize) -> Option<String> {
        let Column { id, name, .. } = &self.parsed[column];
        self.required.get(id).map(|reason| format!("{name}, which {reason}"))
    }

    fn place_fields(
        &mut self,
        table: &TableSpec,
        names: Vec<String>,
        has_op_field: bool,
    ) -> Result<(), DecodeError> {
        let direct = (0..table.columns.len()).filter(|index| !self.computed.contains_key(index));
        self.parsed = direct.map(|index| table.columns[index].clone()).collect();
        let mut unfed: HashMap<_, _> =
            self.parsed.iter().map(|each| each.name.to_lowercase()).zip(0..).collect();
        let (direct_count, mut used, mut seen) =
            (self.parsed.len(), HashSet::default(), HashSet::default());
        self.computed.values().chain(&self.filter).for_each(|expr| collect_fields(expr, &mut used));

        let named = names.into_iter().map(|name| (name, true));
        let is_positional =
            |each: &Column| !each.is_auto_added && (each.id != OP_ID || has_op_field);
        let own = table.columns.iter().map(|each| (each.name.clone(), is_positional(each)));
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
        // A body that has names for its fields may have the operation among them, unannounced.
        if let Some(op) = self.parsed.iter().position(|column| column.id == OP_ID) {
            for name in unfed.remove(OP_NAME).map(|_| OP_NAME).into_iter().chain([OP_ALIAS]) {
                self.fields.push(Field {
                    name: name.into(),
                    column: Some(op),
                    is_positional: false,
                });
            }
        }
        self.unfed_columns = unfed.into_values().collect();
        self.unfed_columns.sort_unstable();
        if let Some(lacking) = self.unfed_columns.iter().find_map(|&column| self.need_for(column)) {
            return Err(refuse(format_args!("it lacks {lacking}")));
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
            // A field called `op` must not delete rows.
            if ![OP_NAME, OP_ALIAS].contains(&field.name.as_str()) {
                let entry = by_key.entry(header_key(&field.name));
                entry.and_modify(|first| *first = None).or_insert(Some(binding));
            }
        }
        let needs = (0..plan.parsed.len()).filter_map(|at| Some((at, plan.need_for(at)?)));
        Self {
            by_name,
            by_key,
            required: needs.collect(),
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
            Some((_, lacking)) => Err(format!("there is no column {lacking}")),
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
