//! A position in a statement. A copy of it is a way back.

use millrace_schema::TableName;

/// What decides how a statement reads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    pub is_mariadb: bool,
    /// The server keeps the names of databases and tables in lower case.
    pub folds_names: bool,
    pub has_ansi_quotes: bool,
    pub has_plain_backslashes: bool,
}

impl Dialect {
    pub fn table_name(self, database: &str, table: &str) -> TableName {
        let fold = |name: &str| if self.folds_names { name.to_lowercase() } else { name.into() };
        TableName { database: fold(database), table: fold(table) }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// Also digits, or one sign of punctuation.
    Word(&'a str),
    QuotedName(String),
    Text(String),
}

#[derive(Clone, Copy)]
pub(super) struct Tokens<'a> {
    rest: &'a str,
    /// In a comment such as `/*!80023 INVISIBLE */`, whose text counts.
    is_in_hint: bool,
    pub dialect: Dialect,
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$') || !letter.is_ascii()
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { rest: text, is_in_hint: false, dialect }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest.trim_start_matches(|letter: char| letter <= ' ');
            let after = |end| rest.split_once(end).map_or("", |(_, after)| after);
            let has_dashes =
                rest.strip_prefix("--").is_some_and(|rest| rest.bytes().next() <= Some(b' '));
            let own_hint = rest.strip_prefix("/*M!").filter(|_| self.dialect.is_mariadb);
            self.rest = if let Some(hint) = rest.strip_prefix("/*!").or(own_hint) {
                self.is_in_hint = true;
                hint.trim_start_matches(|letter: char| letter.is_ascii_digit())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.split_once("*/").map_or("", |(_, after)| after)
            } else if self.is_in_hint && rest.starts_with("*/") {
                self.is_in_hint = false;
                after("*/")
            } else if has_dashes || rest.starts_with('#') {
                after("\n")
            } else {
                self.rest = rest;
                return;
            };
        }
    }

    fn in_quotes(&mut self, quote: char, has_escapes: bool) -> String {
        let (mut text, mut letters) = (String::new(), self.rest[1..].chars());
        while let Some(letter) = letters.next() {
            match letter {
                _ if letter == quote && letters.as_str().starts_with(quote) => {
                    text.extend(letters.next())
                }
                _ if letter == quote => break,
                '\\' if has_escapes => match letters.next().unwrap_or('\\') {
                    '0' => text.push('\0'),
                    'b' => text.push('\x08'),
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    'Z' => text.push('\x1a'),
                    wildcard @ ('%' | '_') => text.extend(['\\', wildcard]),
                    other => text.push(other),
                },
                _ => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        text
    }

    pub fn next(&mut self) -> Option<Token<'a>> {
        self.skip_blanks();
        let first = self.rest.chars().next()?;
        let size = match first {
            '`' => return Some(Token::QuotedName(self.in_quotes(first, false))),
            '"' if self.dialect.has_ansi_quotes => {
                return Some(Token::QuotedName(self.in_quotes(first, false)));
            }
            '"' | '\'' => {
                return Some(Token::Text(
                    self.in_quotes(first, !self.dialect.has_plain_backslashes),
                ));
            }
            _ => self.rest.find(|letter| !is_in_word(letter)).unwrap_or(self.rest.len()).max(1),
        };
        let word;
        (word, self.rest) = self.rest.split_at(size);
        Some(Token::Word(word))
    }

    pub fn peek(mut self) -> Option<Token<'a>> {
        self.next()
    }

    /// Moves on only if `read` succeeds.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    /// Moves past the space-separated words of `phrase`, if they come next.
    pub fn expect(&mut self, phrase: &str) -> Option<()> {
        self.attempt(|ahead| {
            let is_next = |wanted| matches!(ahead.next(), Some(Token::Word(word)) if word.eq_ignore_ascii_case(wanted));
            phrase.split(' ').all(is_next).then_some(())
        })
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        self.expect(phrase).is_some()
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn is_at_any(mut self, phrases: &[&str]) -> bool {
        self.eat_any(phrases)
    }

    /// Of one item of a list.
    pub fn is_at_end(self) -> bool {
        self.peek().is_none() || self.is_at_any(&[",", ")", ";"])
    }

    pub fn name(&mut self) -> Option<String> {
        self.attempt(|ahead| match ahead.next()? {
            Token::Word(word) if word.starts_with(is_in_word) => Some(word.into()),
            Token::QuotedName(name) => Some(name),
            _ => None,
        })
    }

    pub fn table_name(&mut self, database: &str) -> Option<TableName> {
        let first = self.name()?;
        Some(match self.eat(".") {
            true => self.dialect.table_name(&first, &self.name()?),
            false => self.dialect.table_name(database, &first),
        })
    }

    pub fn text(&mut self) -> Option<String> {
        self.attempt(|ahead| match ahead.next()? {
            Token::Text(text) => Some(text),
            _ => None,
        })
    }

    pub fn digits(&mut self) -> Option<&'a str> {
        self.attempt(|ahead| match ahead.next()? {
            Token::Word(word) if word.bytes().all(|byte| byte.is_ascii_digit()) => Some(word),
            _ => None,
        })
    }

    /// Reads `item, item, …`.
    pub fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// The same in brackets.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.attempt(|ahead| {
            ahead.expect("(")?;
            ahead.items(item).filter(|_| ahead.eat(")"))
        })
    }

    /// Moves past one token, or past all that is in the bracket which opens here.
    pub fn skip(&mut self) {
        let mut depth = 0;
        while let Some(token) = self.next() {
            depth += i32::from(token == Token::Word("(")) - i32::from(token == Token::Word(")"));
            if depth <= 0 {
                return;
            }
        }
    }

    /// Moves past the first `phrase` before the end of the item, or else to that end.
    pub fn find(&mut self, phrase: &str) -> bool {
        while !self.is_at_end() {
            if self.eat(phrase) {
                return true;
            }
            self.skip();
        }
        false
    }

    pub fn skip_item(&mut self) {
        while !self.is_at_end() {
            self.skip();
        }
    }
}
