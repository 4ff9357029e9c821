//! The expressions of the `columns` and `where` headers, and of `DELETE`.
//!
//! They are parsed on a shard, so this parser never backtracks: its time is linear in its input.

use super::SqlError;
use super::column_type::column_type;
use super::cursor::Cursor;
use crate::ColumnType;

const DEPTH_MAX: usize = 128;

/// By rising precedence. `NOT` and the comparisons come between the second and the third.
const OPERATORS: [&[&str]; 4] = [&["or"], &["and"], &["+", "-"], &["*", "/", "%", "div", "mod"]];
const FIRST_ARITHMETIC_LEVEL: usize = 2;
const COMPARISONS: [&str; 8] = ["=", "!=", "<", "<=", ">", ">=", "<=>", "like"];

/// A scalar expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    /// A number as it was written.
    Number(String),
    /// A string.
    Text(String),
    /// A field of the body, or a column.
    Field(String),
    /// A function, an operator or a keyword, by its name in lower case.
    Call(String, Vec<Expr>),
    /// `CAST(value AS type)`.
    Cast(Box<Expr>, ColumnType),
}

impl Expr {
    fn depth(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::depth).max().unwrap_or(0),
            Self::Cast(value, _) => 1 + value.depth(),
            _ => 1,
        }
    }
}

/// The `columns` header.
#[derive(Debug, Default)]
pub struct ColumnList {
    /// The bare names, in order.
    pub fields: Vec<String>,
    /// Each `name = expression`.
    pub computed: Vec<(String, Expr)>,
}

/// Parses names and `name = expression`, separated by commas.
pub fn parse_column_list(text: &str) -> Result<ColumnList, SqlError> {
    let (mut cursor, mut list) = (Cursor::new(text)?, ColumnList::default());
    loop {
        let name = cursor.identifier()?;
        if cursor.eat("=") {
            list.computed.push((name, expression(&mut cursor)?));
        } else {
            list.fields.push(name);
        }
        if cursor.is_at_end() {
            return Ok(list);
        }
        cursor.expect(",")?;
    }
}

/// Parses one expression.
pub fn parse_expression(text: &str) -> Result<Expr, SqlError> {
    let mut cursor = Cursor::new(text)?;
    let expr = expression(&mut cursor)?;
    if cursor.is_at_end() { Ok(expr) } else { Err(cursor.expected("an operator")) }
}

pub(super) fn expression(cursor: &mut Cursor) -> Parsed {
    ExprParser { cursor, nesting: 0 }.expression()
}

type Parsed = Result<Expr, SqlError>;

struct ExprParser<'a> {
    cursor: &'a mut Cursor,
    nesting: usize,
}

impl ExprParser<'_> {
    fn too_deep(&self) -> SqlError {
        self.cursor.refuse(format_args!("an expression nests at most {DEPTH_MAX} levels deep"))
    }

    fn call(&self, name: &str, arguments: Vec<Expr>) -> Parsed {
        let call = Expr::Call(name.to_lowercase(), arguments);
        if call.depth() > DEPTH_MAX { Err(self.too_deep()) } else { Ok(call) }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        self.nesting += 1;
        let parsed = if self.nesting > DEPTH_MAX { Err(self.too_deep()) } else { parse(self) };
        self.nesting -= 1;
        parsed
    }

    fn eat_one_of(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.cursor.eat(phrase))
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| parser.binary(0))
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let operand = |parser: &mut Self| match level + 1 {
            FIRST_ARITHMETIC_LEVEL => parser.predicate(),
            next if next < OPERATORS.len() => parser.binary(next),
            _ => parser.unary(),
        };
        let mut left = operand(self)?;
        while let Some(operator) = self.eat_one_of(OPERATORS[level]) {
            let right = operand(self)?;
            left = self.call(operator, vec![left, right])?;
        }
        Ok(left)
    }

    fn predicate(&mut self) -> Parsed {
        if self.cursor.eat("NOT") {
            let negated = self.nested(Self::predicate)?;
            return self.call("not", vec![negated]);
        }
        let mut operands = vec![self.binary(FIRST_ARITHMETIC_LEVEL)?];
        let mut is_negated = self.cursor.eat("NOT");
        let operator = if let Some(comparison) = self.eat_one_of(&COMPARISONS) {
            operands.push(self.binary(FIRST_ARITHMETIC_LEVEL)?);
            comparison
        } else if self.cursor.eat("BETWEEN") {
            operands.push(self.binary(FIRST_ARITHMETIC_LEVEL)?);
            self.cursor.expect("AND")?;
            operands.push(self.binary(FIRST_ARITHMETIC_LEVEL)?);
            "between"
        } else if self.cursor.eat("IN (") {
            operands.extend(self.arguments()?);
            "in"
        } else if is_negated {
            return Err(self.cursor.expected("BETWEEN, IN or LIKE"));
        } else if self.cursor.eat("IS") {
            is_negated = self.cursor.eat("NOT");
            self.cursor.expect("NULL")?;
            "isnull"
        } else {
            return Ok(operands.remove(0));
        };
        let test = self.call(operator, operands)?;
        if is_negated { self.call("not", vec![test]) } else { Ok(test) }
    }

    fn unary(&mut self) -> Parsed {
        let Some(sign) = self.eat_one_of(&["-", "+"]) else { return self.primary() };
        let operand = self.nested(Self::unary)?;
        self.call(sign, vec![Expr::Number("0".into()), operand])
    }

    fn primary(&mut self) -> Parsed {
        if self.cursor.is_at_number() {
            self.cursor.number().map(Expr::Number)
        } else if self.cursor.is_at_string() {
            self.cursor.string().map(Expr::Text)
        } else if self.cursor.eat("(") {
            let inner = self.expression()?;
            self.cursor.expect(")").map(|()| inner)
        } else if self.cursor.eat("CASE") {
            self.case()
        } else if self.cursor.eat("CAST (") {
            self.cast()
        } else if self.cursor.eat("INTERVAL") {
            let count = self.nested(Self::unary)?;
            let unit = Expr::Text(self.cursor.identifier()?);
            self.call("interval", vec![count, unit])
        } else if let Some(keyword) =
            self.eat_one_of(&["null", "true", "false", "current_timestamp", "current_date"])
        {
            self.cursor.eat("( )");
            self.call(keyword, Vec::new())
        } else {
            let name = self.cursor.identifier().map_err(|_| self.cursor.expected("a value"))?;
            if !self.cursor.eat("(") {
                return Ok(Expr::Field(name));
            }
            let arguments = if self.cursor.eat(")") { Vec::new() } else { self.arguments()? };
            self.call(&name, arguments)
        }
    }

    /// After the opening bracket.
    fn arguments(&mut self) -> Result<Vec<Expr>, SqlError> {
        let mut arguments = vec![self.expression()?];
        while self.cursor.eat(",") {
            arguments.push(self.expression()?);
        }
        self.cursor.expect(")").map(|()| arguments)
    }

    /// Becomes `case(subject, when, then, …, else)`; without a subject, that is `true`.
    fn case(&mut self) -> Parsed {
        let has_subject = !self.cursor.is_at("WHEN");
        let mut arguments =
            vec![if has_subject { self.expression()? } else { self.call("true", Vec::new())? }];
        self.cursor.expect("WHEN")?;
        loop {
            let when = self.expression()?;
            arguments.push(if has_subject { when } else { self.call("is true", vec![when])? });
            self.cursor.expect("THEN")?;
            arguments.push(self.expression()?);
            if !self.cursor.eat("WHEN") {
                break;
            }
        }
        arguments.push(if self.cursor.eat("ELSE") {
            self.expression()?
        } else {
            self.call("null", Vec::new())?
        });
        self.cursor.expect("END")?;
        self.call("case", arguments)
    }

    fn cast(&mut self) -> Parsed {
        let value = self.expression()?;
        self.cursor.expect("AS")?;
        // Here, unlike in a table, these have no length of 1.
        if self.cursor.eat_any(&["VARCHAR )", "CHAR )"]) {
            return Ok(Expr::Cast(value.into(), ColumnType::String { length_max: None }));
        }
        let is_signed = self.cursor.eat_any(&["SIGNED INTEGER", "SIGNED"]);
        let target = if is_signed { ColumnType::BigInt } else { column_type(self.cursor)? };
        self.cursor.expect(")").map(|()| Expr::Cast(value.into(), target))
    }
}
