//! The events that a transaction is made of, read in place.

use std::borrow::Cow;
use std::io::Read;

use crate::error::{Error, Result};
use crate::wire::{Wire, big_endian};

/// The server's own limit on a packet.
pub(crate) const EVENT_SIZE_MAX: usize = 1 << 30;
const NO_FOREIGN_KEY_CHECKS: u64 = 2;

pub(crate) enum Event<'a> {
    Query(Query<'a>),
    TableMap {
        table_id: u64,
        body: &'a [u8],
    },
    Rows(Rows<'a>),
    Commit,
    XaPrepare {
        is_one_phase: bool,
    },
    /// It says nothing about rows.
    Remark,
    /// The source has lost changes.
    Incident,
    Unknown(u8),
}

pub(crate) struct Query<'a> {
    pub database: &'a [u8],
    pub text: Cow<'a, [u8]>,
    pub sql_mode: u64,
    /// That of the text.
    pub collation: u16,
    pub has_failed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Insert,
    Update,
    /// Its JSON columns may hold edits in place of values.
    PartialUpdate,
    Delete,
}

pub(crate) struct Rows<'a> {
    pub table_id: u64,
    pub operation: Operation,
    pub checks_foreign_keys: bool,
    pub column_count: usize,
    pub has_all_columns: bool,
    pub images: Cow<'a, [u8]>,
}

impl<'a> Event<'a> {
    /// `data` has neither the header nor the checksum. Codes from 160 on are MariaDB's.
    pub fn parse(code: u8, data: &'a [u8]) -> Result<Self> {
        let mut wire = Wire(data);
        Ok(match code {
            2 | 165 => Self::Query(Query::parse(wire, code == 165)?),
            16 => Self::Commit,
            19 => Self::TableMap { table_id: wire.integer(6)?, body: wire.0 },
            23 | 30 | 166 | 169 => Self::Rows(Rows::parse(wire, code, Operation::Insert)?),
            24 | 31 | 167 | 170 => Self::Rows(Rows::parse(wire, code, Operation::Update)?),
            25 | 32 | 168 | 171 => Self::Rows(Rows::parse(wire, code, Operation::Delete)?),
            39 => Self::Rows(Rows::parse(wire, code, Operation::PartialUpdate)?),
            26 => Self::Incident,
            38 => Self::XaPrepare { is_one_phase: wire.byte()? != 0 },
            // A statement's variables or text, a file's start or end, and group replication's notes.
            5 | 13 | 14 | 29 | 160 | 3 | 15 | 35 | 161 | 163 | 164 | 28 | 36 | 37 => Self::Remark,
            other => Self::Unknown(other),
        })
    }
}

impl<'a> Query<'a> {
    fn parse(mut wire: Wire<'a>, is_compressed: bool) -> Result<Self> {
        let _thread_and_time = wire.take(8)?;
        let (database_size, has_failed) = (wire.byte()?.into(), wire.integer(2)? != 0);
        let mut variables = Wire(wire.prefixed(2)?);
        let (database, _terminator) = (wire.take(database_size)?, wire.byte()?);
        let (mut sql_mode, mut collation) = (0, 0);
        // Both servers write these first.
        while !variables.is_empty() {
            match variables.byte()? {
                0 | 3 => drop(variables.take(4)?),
                1 => sql_mode = variables.integer(8)?,
                6 => drop(variables.prefixed(1)?),
                4 => (collation, _) = (variables.integer(2)? as u16, variables.take(4)?),
                _ => break,
            }
        }
        Ok(Self { database, text: rest_of(wire, is_compressed)?, sql_mode, collation, has_failed })
    }
}

impl<'a> Rows<'a> {
    fn parse(mut wire: Wire<'a>, code: u8, operation: Operation) -> Result<Self> {
        let (table_id, flags) = (wire.integer(6)?, wire.integer(2)?);
        if matches!(code, 30..=39 | 169..) {
            let extra_size = wire.integer(2)? as usize;
            wire.take(extra_size.saturating_sub(2))?;
        }
        let (column_count, mut has_all_columns) = (wire.packed_integer()?, true);
        for _ in 0..if operation.is_update() { 2 } else { 1 } {
            let present = wire.bitmap(column_count)?;
            has_all_columns &= (0..column_count).all(|place| crate::wire::has_bit(present, place));
        }
        let (checks_foreign_keys, images) =
            (flags & NO_FOREIGN_KEY_CHECKS == 0, rest_of(wire, code >= 166)?);
        Ok(Self { table_id, operation, checks_foreign_keys, column_count, has_all_columns, images })
    }
}

impl Operation {
    pub fn is_update(self) -> bool {
        matches!(self, Self::Update | Self::PartialUpdate)
    }
}

/// MariaDB's compression is the size of a length, that length, and zlib's format.
fn rest_of(mut wire: Wire<'_>, is_compressed: bool) -> Result<Cow<'_, [u8]>> {
    if !is_compressed {
        return Ok(wire.0.into());
    }
    let length_size = wire.byte()? & 7;
    let size = big_endian(wire.take(length_size.into())?).min(EVENT_SIZE_MAX as u64);
    let mut plain = Vec::new();
    match flate2::bufread::ZlibDecoder::new(wire.0).take(size + 1).read_to_end(&mut plain) {
        Ok(read) if read as u64 == size => Ok(plain.into()),
        _ => Err(Error::malformed("a compressed event")),
    }
}
