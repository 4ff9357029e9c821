//! A position in a statement's tokens.

use std::fmt::Display;
use std::iter::repeat_n;

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::SqlError;
use crate::check_column_name;

pub(super) struct Cursor {
    tokens: Vec<TokenWithSpan>,
    next: usize,
}

/// Whether `token` is the keyword or punctuation `text`.
fn spells(token: &Token, text: &str) -> bool {
    match token {
        Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text),
        Token::Comma => text == ",",
        Token::Period => text == ".",
        Token::SemiColon => text == ";",
        Token::Eq => text == "=",
        Token::Minus => text == "-",
        Token::LParen => text == "(",
        Token::RParen => text == ")",
        Token::Colon => text == ":",
        Token::Plus => text == "+",
        Token::Mul => text == "*",
        Token::Div => text == "/",
        Token::Mod => text == "%",
        Token::Neq => text == "!=",
        Token::Lt => text == "<",
        Token::Gt => text == ">",
        Token::LtEq => text == "<=",
        Token::GtEq => text == ">=",
        Token::Spaceship => text == "<=>",
        _ => false,
    }
}

impl Cursor {
    pub fn new(sql: &str) -> Result<Self, SqlError> {
        let sql = sql.trim_start_matches('\u{feff}');
        let tokens = Tokenizer::new(&MySqlDialect {}, sql).tokenize_with_location();
        let tokens = tokens.map_err(|error| SqlError(error.to_string()))?.into_iter();
        let significant = tokens.flat_map(|each| match each.token {
            Token::Whitespace(_) => repeat_n(each, 0),
            // The end of `ARRAY<ARRAY<INT>>`.
            Token::ShiftRight => repeat_n(TokenWithSpan { token: Token::Gt, ..each }, 2),
            _ => repeat_n(each, 1),
        });
        Ok(Self { tokens: significant.collect(), next: 0 })
    }

    fn peek_at(&self, distance: usize) -> &Token {
        self.tokens.get(self.next + distance).map_or(&Token::EOF, |each| &each.token)
    }

    pub fn is_at_end(&self) -> bool {
        self.next >= self.tokens.len()
    }

    /// Whether the space-separated keywords and punctuation of `phrase` come next.
    pub fn is_at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(index, text)| spells(self.peek_at(index), text))
    }

    /// Whether the token after `distance` others is the keyword or punctuation `text`.
    pub fn has_ahead(&self, distance: usize, text: &str) -> bool {
        spells(self.peek_at(distance), text)
    }

    /// Moves past `phrase` if it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.is_at(phrase);
        if found {
            self.next += phrase.split(' ').count();
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<(), SqlError> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(format_args!("'{phrase}'"))) }
    }

    /// Whether a string, rather than a name, a number or punctuation, comes next.
    pub fn is_at_string(&self) -> bool {
        matches!(self.peek_at(0), Token::SingleQuotedString(_) | Token::DoubleQuotedString(_))
    }

    pub fn is_at_number(&self) -> bool {
        matches!(self.peek_at(0), Token::Number(..))
    }

    fn take<T>(&mut self, what: &str, read: fn(&Token) -> Option<T>) -> Result<T, SqlError> {
        let value = read(self.peek_at(0)).ok_or_else(|| self.expected(what))?;
        self.next += 1;
        Ok(value)
    }

    pub fn identifier(&mut self) -> Result<String, SqlError> {
        self.take("a name (in backquotes, if it needs quoting)", |token| match token {
            Token::Word(word) => Some(word.value.clone()),
            _ => None,
        })
    }

    pub fn column_name(&mut self) -> Result<String, SqlError> {
        let name = self.identifier()?;
        check_column_name(&name).map_err(|cause| self.refuse(cause))?;
        Ok(name)
    }

    pub fn string(&mut self) -> Result<String, SqlError> {
        self.take("a quoted string", |token| match token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn number(&mut self) -> Result<String, SqlError> {
        self.take("a number", |token| match token {
            Token::Number(text, _) => Some(text.clone()),
            _ => None,
        })
    }

    /// Reads `item, item, …`.
    pub fn items<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, SqlError>,
    ) -> Result<Vec<T>, SqlError> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The same in brackets.
    pub fn list<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, SqlError>,
    ) -> Result<Vec<T>, SqlError> {
        self.expect("(")?;
        let items = self.items(item)?;
        if self.eat(")") { Ok(items) } else { Err(self.expected("',' or ')'")) }
    }

    /// Moves to the next of `stops` outside brackets, or to the end.
    pub fn skip_until(&mut self, stops: &[&str]) {
        let mut depth = 0;
        while !self.is_at_end() && (depth > 0 || !stops.iter().any(|stop| self.is_at(stop))) {
            // A partition's range may open with one kind and close with the other.
            match self.peek_at(0) {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth -= 1,
                _ => {}
            }
            self.next += 1;
        }
    }

    /// An error about the token that comes next.
    pub fn expected(&self, what: impl Display) -> SqlError {
        let Some(found) = self.tokens.get(self.next) else {
            return SqlError(format!("expected {what}, but the statement ends"));
        };
        Self::error_at(
            found,
            format_args!("expected {what}, found {:.40}", found.token.to_string()),
        )
    }

    /// An error about the token just read.
    pub fn refuse(&self, cause: impl Display) -> SqlError {
        match self.tokens.get(self.next.saturating_sub(1)) {
            Some(token) => Self::error_at(token, cause),
            None => SqlError(cause.to_string()),
        }
    }

    fn error_at(token: &TokenWithSpan, cause: impl Display) -> SqlError {
        let start = token.span.start;
        SqlError(format!("line {}, column {}: {cause}", start.line, start.column))
    }
}
