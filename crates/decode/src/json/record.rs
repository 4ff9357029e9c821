//! Reads one record into a row: by its keys, or by `jsonpaths`.

use millrace_schema::{
    COLUMN_COUNT_MAX, Column, ColumnId, ColumnType, TableSpec, UnknownFields, check_column_name,
};

use super::keys::{self, EXTRA, Keys, Target};
use super::path::{self, PathTree};
use super::runs::Runs;
use super::scanner::{Scanned, Scanner};
use crate::DecodeError;
use crate::error::{Fault, excerpt};
use crate::plan::Plan;
use crate::rows::Rows;
use crate::value::number;

/// Under the policy `add`, the most columns that loads give one table.
pub const AUTO_ADDED_COLUMNS_MAX: usize = 256;

/// The record is well-formed, and may yet be a bad row.
type Outcome = Result<(), Box<Fault>>;

pub(super) struct RecordReader {
    keys: Keys,
    paths: Option<PathTree>,
    unknown_fields: UnknownFields,
    columns_left_to_add: usize,
    extra_column: Option<usize>,
    /// The members for `_extra`, each after a comma.
    extra_members: Vec<u8>,
    /// For each column, the last record that set it and the spelling of its key there.
    set_by: Vec<(u64, usize)>,
    record_number: u64,
    scratch: Vec<u8>,
    runs: Runs,
}

fn path_tree(paths: &str, plan: &Plan) -> Result<PathTree, String> {
    let paths: Vec<String> = serde_json::from_str(paths)
        .map_err(|error| format!("not a JSON array of strings: {error}"))?;
    let fields: Vec<_> = plan.fields.iter().filter(|field| field.is_positional).collect();
    // A field without a path gets its default, which a partial update would write over stored values.
    let count_min = if plan.is_partial { fields.len() } else { 1 };
    if !(count_min..=fields.len()).contains(&paths.len()) {
        return Err(format!("there are {} paths for {} fields", paths.len(), fields.len()));
    }
    let mut tree = PathTree::default();
    for (text, field) in paths.iter().zip(fields) {
        let steps = path::parse(text)
            .map_err(|cause| format!("{:?}: {cause}", excerpt(text.as_bytes())))?;
        field.column.into_iter().for_each(|column| tree.insert(&steps, column));
    }
    Ok(tree)
}

impl RecordReader {
    pub fn new(paths: Option<&str>, plan: &Plan, table: &TableSpec) -> Result<Self, DecodeError> {
        let paths = paths.map(|paths| path_tree(paths, plan)).transpose();
        let keeps_unknown =
            matches!(plan.unknown_fields, UnknownFields::Extra | UnknownFields::Add);
        let added = table.columns.iter().filter(|column| column.is_auto_added).count();
        let leaves: usize =
            table.columns.iter().map(|column| column.column_type.leaf_count()).sum();
        // One place is kept for `_extra`.
        let room = (AUTO_ADDED_COLUMNS_MAX.saturating_sub(added))
            .min(COLUMN_COUNT_MAX.saturating_sub(leaves + 1));
        Ok(Self {
            keys: Keys::new(&plan.fields, keeps_unknown),
            paths: paths
                .map_err(|cause| DecodeError::Options(format!("header jsonpaths: {cause}")))?,
            unknown_fields: plan.unknown_fields,
            columns_left_to_add: if plan.unknown_fields == UnknownFields::Add { room } else { 0 },
            extra_column: plan
                .parsed
                .iter()
                .position(|column| column.name.eq_ignore_ascii_case(EXTRA)),
            extra_members: Vec::new(),
            set_by: vec![(0, keys::START); plan.parsed.len()],
            record_number: 0,
            scratch: Vec::new(),
            runs: Runs::default(),
        })
    }

    #[inline(always)]
    pub fn read(&mut self, scanner: &mut Scanner<'_>, rows: &mut Rows) -> Scanned<Outcome> {
        self.record_number += 1;
        let (mut outcome, mut set_count) = (Ok(()), 0);
        if self.paths.is_some() {
            outcome = self.read_by_paths(scanner, rows)?;
        } else if scanner.eat(b'{')? {
            self.extra_members.clear();
            let (mut has_more, mut spelling) = (!scanner.eat(b'}')?, keys::START);
            while has_more {
                spelling = self.keys.read(scanner, spelling)?;
                let start = scanner.position;
                let is_stored = match self.keys.get(spelling).target {
                    Target::Column(column) if self.set_by[column].0 != self.record_number => {
                        match value(scanner, rows, column, &mut self.scratch)? {
                            Ok(()) => {
                                self.set_by[column] = (self.record_number, spelling);
                                true
                            }
                            Err(_) => false,
                        }
                    }
                    _ => false,
                };
                if is_stored {
                    set_count += 1;
                } else {
                    scanner.position = start;
                    outcome = outcome.and(self.other_member(scanner, rows, spelling)?);
                }
                has_more = scanner.goes_on(b'}')?;
            }
            if !self.extra_members.is_empty() && outcome.is_ok() {
                outcome = self.store_extra(rows);
            }
        } else {
            scanner.skip_value(0)?;
            outcome = Err(Fault::of_record("the record is not a JSON object"));
        }
        if outcome.is_ok() && set_count < self.set_by.len() {
            let mut unset = (0..self.set_by.len())
                .filter(|&column| self.set_by[column].0 != self.record_number);
            outcome = unset.try_for_each(|column| rows.push_default(column));
        }
        Ok(outcome)
    }

    /// After a record, takes those that follow for as long as they are alike.
    #[inline(always)]
    pub fn read_run(&mut self, scanner: &mut Scanner<'_>, has_commas: bool, rows: &mut Rows) {
        if self.paths.is_none() && self.runs.run.is_due(scanner.input, scanner.position, rows) {
            let ignores_unknown = self.unknown_fields == UnknownFields::Ignore;
            scanner.position =
                self.runs.read(*scanner, has_commas, &mut self.keys, ignores_unknown, rows);
        }
    }

    fn read_by_paths(&mut self, scanner: &mut Scanner<'_>, rows: &mut Rows) -> Scanned<Outcome> {
        let mut fault = None;
        if let Some(paths) = &self.paths {
            paths.walk(scanner, 0, &mut |column, scanner| {
                if std::mem::replace(&mut self.set_by[column].0, self.record_number)
                    == self.record_number
                {
                    return scanner.skip_value(1);
                }
                let refused = value(scanner, rows, column, &mut self.scratch)?.err();
                fault = fault.take().or(refused);
                Ok(())
            })?;
        }
        Ok(fault.map_or(Ok(()), Err))
    }

    /// Takes the value of a key that is repeated, dropped or unknown, or that its column refused.
    fn other_member(
        &mut self,
        scanner: &mut Scanner<'_>,
        rows: &mut Rows,
        spelling: usize,
    ) -> Scanned<Outcome> {
        let (start, target) = (scanner.position, self.keys.get(spelling).target);
        self.scratch.clear();
        scanner.copy_value(1, &mut self.scratch)?;
        let name = || self.keys.get(spelling).name.clone();
        let keeps_unknown =
            matches!(self.unknown_fields, UnknownFields::Extra | UnknownFields::Add);
        let column = match target {
            Target::Column(column) if self.set_by[column].0 == self.record_number => {
                // Of a repeated key the first value counts, but two different keys are two values.
                if self.keys.is_same_key(self.set_by[column].1, spelling) {
                    return Ok(Ok(()));
                }
                if !keeps_unknown {
                    return Ok(Err(rows.fault(
                        column,
                        Some(&self.scratch),
                        "two keys that differ in letter case name it",
                    )));
                }
                None
            }
            // Its type was only a guess from its first value.
            Target::Column(column)
                if keeps_unknown && rows.columns.definitions[column].is_auto_added =>
            {
                None
            }
            Target::Column(column) => Some(column),
            Target::Unknown if self.unknown_fields == UnknownFields::Refuse => {
                let (column, value) = (Some(excerpt(&name())), Some(excerpt(&self.scratch)));
                return Ok(Err(Box::new(Fault {
                    column,
                    value,
                    cause: "the table has no such column".into(),
                })));
            }
            Target::Unknown if self.columns_left_to_add > 0 && self.scratch == b"null" => {
                return Ok(Ok(()));
            }
            Target::Unknown if self.columns_left_to_add > 0 => self.add_column_for(&name(), rows),
            Target::Unknown | Target::Extra if keeps_unknown => None,
            _ => return Ok(Ok(())),
        };
        let Some(column) = column else {
            self.extra_members.push(b',');
            let name = String::from_utf8_lossy(&self.keys.get(spelling).name);
            serde_json::to_writer(&mut self.extra_members, &name)
                .expect("a vector takes any string");
            self.extra_members.push(b':');
            self.extra_members.extend_from_slice(&self.scratch);
            return Ok(Ok(()));
        };
        scanner.position = start;
        self.set_by[column] = (self.record_number, spelling);
        value(scanner, rows, column, &mut self.scratch)
    }

    /// The type follows from the value in `self.scratch`.
    fn add_column_for(&mut self, name: &[u8], rows: &mut Rows) -> Option<usize> {
        let name = str::from_utf8(name).ok().filter(|name| check_column_name(name).is_ok())?;
        let is_whole = self.scratch.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
        let column_type = match self.scratch.first()? {
            b'"' => ColumnType::String { length_max: None },
            b't' | b'f' => ColumnType::Boolean,
            _ if is_whole && number::integer(&self.scratch).is_ok() => ColumnType::BigInt,
            _ if !is_whole && number::float::<f64>(&self.scratch).is_ok() => ColumnType::Double,
            _ => ColumnType::Json,
        };
        self.columns_left_to_add -= 1;
        let column = self.add_column(name, column_type, rows);
        self.keys.add_field(name, column);
        Some(column)
    }

    fn add_column(&mut self, name: &str, column_type: ColumnType, rows: &mut Rows) -> usize {
        self.set_by.push((0, keys::START));
        rows.add_column(Column {
            is_auto_added: true,
            ..Column::new(ColumnId(u32::MAX), name.into(), column_type)
        })
    }

    fn store_extra(&mut self, rows: &mut Rows) -> Outcome {
        let column =
            self.extra_column.unwrap_or_else(|| self.add_column(EXTRA, ColumnType::Json, rows));
        self.extra_column = Some(column);
        self.set_by[column].0 = self.record_number;
        self.extra_members[0] = b'{';
        self.extra_members.push(b'}');
        // A record that was scanned out of a table has only its `_extra`, which goes back as it is.
        let members = &self.extra_members[..];
        let own = members.strip_prefix(br#"{"_extra":"#).filter(|value| {
            let mut scanner = Scanner { input: value, position: 0 };
            scanner.skip_value(0).is_ok() && scanner.position + 1 == value.len()
        });
        match own.map(|value| &value[..value.len() - 1]) {
            Some(b"null") => rows.push_null(column),
            own => rows.push_text(column, own.unwrap_or(members)),
        }
    }
}

/// Takes a value into a column. A column that refuses it is as it was.
#[inline(always)]
fn value(
    scanner: &mut Scanner<'_>,
    rows: &mut Rows,
    column: usize,
    scratch: &mut Vec<u8>,
) -> Scanned<Outcome> {
    if rows.columns.builders[column].is_json {
        scratch.clear();
        scanner.copy_value(1, scratch)?;
        if scratch == b"null" {
            return Ok(rows.push_null(column));
        }
        rows.columns.builders[column].push_stored(scratch);
        return Ok(Ok(()));
    }
    Ok(match scanner.value_text(scratch)? {
        Some(text) => rows.push_text(column, text),
        None => rows.push_null(column),
    })
}
