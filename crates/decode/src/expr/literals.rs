//! The list of an `IN` whose members are all whole numbers or all strings. It may have thousands,
//! so it is sorted once and searched.

use millrace_schema::Expr;

use super::value::{Cell, Number, Value};
use crate::value::Rules;

#[derive(Clone)]
pub(crate) enum Literals {
    Integers(Vec<i128>),
    Texts(Vec<String>),
}

fn integer(expr: &Expr) -> Option<i128> {
    match expr {
        Expr::Number(digits) => digits.parse::<u64>().ok().map(i128::from),
        Expr::Call(name, operands) if name == "-" => match &operands[..] {
            [left, right] => Some(integer(left)? - integer(right)?),
            _ => None,
        },
        _ => None,
    }
}

fn sorted<T: Ord>(values: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    let mut values: Vec<_> = values.collect::<Option<_>>()?;
    values.sort_unstable();
    Some(values).filter(|values| !values.is_empty())
}

impl Literals {
    pub fn of(list: &[Expr]) -> Option<Self> {
        let text =
            |expr: &Expr| if let Expr::Text(text) = expr { Some(text.clone()) } else { None };
        let integers = sorted(list.iter().map(integer)).map(Self::Integers);
        integers.or_else(|| sorted(list.iter().map(text)).map(Self::Texts))
    }

    pub fn has(&self, value: &Value<'_>, rules: &Rules) -> Cell<'static> {
        let any_equals = |members: &mut dyn Iterator<Item = Value<'_>>| {
            super::functions::decided_by(
                true,
                members.map(|each| Ok(value.compare(&each, rules)?.is_eq())),
            )
        };
        let is_found = match (self, value) {
            (Self::Texts(texts), Value::Text(text)) => {
                texts.binary_search_by(|each| each.as_str().cmp(text)).is_ok()
            }
            (Self::Integers(integers), Value::Number(_) | Value::Text(_)) => {
                let number = value.number()?;
                integers
                    .binary_search_by(|&digits| Number::Exact { digits, scale: 0 }.compare(number))
                    .is_ok()
            }
            // The members take the kind of the value, in which they have another order.
            (Self::Texts(texts), _) => {
                return any_equals(&mut texts.iter().map(|text| Value::Text(text.into())));
            }
            (Self::Integers(integers), _) => {
                return any_equals(&mut integers.iter().copied().map(Value::integer));
            }
        };
        Ok(Value::Bool(is_found))
    }
}
