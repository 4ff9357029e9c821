//! Values with structure: JSON, arrays, maps and structs. As text, all are written as JSON.

use foldhash::HashSet;
use millrace_schema::ColumnType;

use crate::column::{Cause, ColumnBuilder};
use crate::json::scanner::{Scanner, Stop};
use crate::value::Rules;

pub(crate) const NO_SUCH_FIELD: Cause = "it has a key that is no field of the struct";

fn syntax(stop: Stop) -> Cause {
    if stop == Stop::TooDeep { "it nests more than 64 levels deep" } else { "not valid JSON" }
}

impl ColumnBuilder {
    pub(crate) fn push_json_text(&mut self, text: &[u8], rules: &Rules) -> Result<(), Cause> {
        // The space shows that a number at the end has ended.
        let (input, rows) = ([text, b" "].concat(), self.len());
        let mut scanner = Scanner { input: &input, position: 0 };
        let pushed =
            self.push_json_value(&mut scanner, rules).and_then(|()| match scanner.peek() {
                Err(Stop::NeedsMore) => Ok(()),
                _ => Err(syntax(Stop::NeedsMore)),
            });
        pushed.or_else(|cause| {
            self.truncate(rows);
            if text.trim_ascii().is_empty() {
                self.push_null()
            } else {
                self.push_misfit(cause, None, rules)
            }
        })
    }

    /// Recursion is bounded by the column's type. After an error, truncate.
    fn push_json_value(&mut self, scanner: &mut Scanner<'_>, rules: &Rules) -> Result<(), Cause> {
        let (first, mut text) = (scanner.peek().map_err(syntax)?, Vec::new());
        match (&self.column_type, first) {
            (_, b'n') => scanner.word().map_err(syntax).and_then(|_| self.push_null()),
            (ColumnType::Json, _) => {
                scanner.copy_value(0, &mut self.data).map_err(syntax)?;
                self.push_stored(&[]);
                Ok(())
            }
            (ColumnType::Array(_), b'[') => {
                each_item(scanner, b']', |scanner| {
                    self.children[0].push_json_value(scanner, rules)
                })?;
                self.end_list()
            }
            (ColumnType::Map(..), b'{') => {
                each_item(scanner, b'}', |scanner| {
                    self.children[0].push_json_value(scanner, rules)?;
                    scanner.eat(b':').ok().filter(|&found| found).ok_or("not valid JSON")?;
                    self.children[1].push_json_value(scanner, rules)
                })?;
                self.end_list()
            }
            (ColumnType::Struct(_), b'{') => {
                let rows = self.len();
                each_item(scanner, b'}', |scanner| {
                    let field = self
                        .field_named(scanner.key(&mut text).map_err(syntax)?)
                        .ok_or(NO_SUCH_FIELD)?;
                    if self.children[field].len() > rows {
                        return Err("it has a key twice");
                    }
                    self.children[field].push_json_value(scanner, rules)
                })?;
                self.end_struct();
                Ok(())
            }
            (ColumnType::Array(_), _) => Err("not an array"),
            (ColumnType::Map(..) | ColumnType::Struct(_), _) => Err("not an object"),
            (_, b'"') => {
                let mut unescaped = Vec::new();
                text.extend_from_slice(scanner.string(&mut unescaped).map_err(syntax)?);
                // In CSV, StarRocks doubles a quote inside an element. JSON never has two in a row.
                while scanner.input.get(scanner.position) == Some(&b'"') {
                    text.push(b'"');
                    text.extend_from_slice(scanner.string(&mut unescaped).map_err(syntax)?);
                }
                self.push_text(&text, rules)
            }
            _ => {
                scanner.copy_value(0, &mut text).map_err(syntax)?;
                self.push_text(&text, rules)
            }
        }
    }

    /// The index of a struct's field, in any letter case.
    pub(crate) fn field_named(&self, name: &[u8]) -> Option<usize> {
        let ColumnType::Struct(fields) = &self.column_type else { return None };
        fields.iter().position(|(field, _)| field.as_bytes() == name).or_else(|| {
            let lower_case = String::from_utf8_lossy(name).to_lowercase();
            fields.iter().position(|(field, _)| field.to_lowercase() == lower_case)
        })
    }

    /// Ends an array or a map whose items are in the children.
    pub(crate) fn end_list(&mut self) -> Result<(), Cause> {
        let (start, end) = (self.offsets[self.offsets.len() - 1] as usize, self.children[0].len());
        if let [keys, _] = &self.children[..] {
            let mut seen = HashSet::default();
            if !(start..end).all(|item| seen.insert(keys.stored(item))) {
                return Err("it has a key twice");
            }
        }
        self.offsets.push(end as i32);
        Ok(())
    }

    /// Ends a struct. The fields that were not set are NULL.
    pub(crate) fn end_struct(&mut self) {
        let rows = self.len();
        self.children
            .iter_mut()
            .filter(|child| child.len() == rows)
            .for_each(Self::push_placeholder);
        self.data.push(0);
    }
}

/// Takes the container that starts here, calling `item` at each of its items.
fn each_item(
    scanner: &mut Scanner<'_>,
    close: u8,
    mut item: impl FnMut(&mut Scanner<'_>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    scanner.position += 1;
    let mut has_more = !scanner.eat(close).map_err(syntax)?;
    while has_more {
        item(scanner)?;
        has_more = scanner.goes_on(close).map_err(syntax)?;
    }
    Ok(())
}
