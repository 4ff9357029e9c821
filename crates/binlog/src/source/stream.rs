//! The log as it arrives: checked events, and where each ends.

use std::io::{BufRead, Read};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use mysql::{BinlogDumpFlags, BinlogRequest, BinlogStream};
use mysql_common::binlog::events::{Event, GtidEvent, TransactionPayloadEvent};
use mysql_common::packets::Sid;
use uuid::Uuid;

use super::Connection;
use super::history::FIRST_OFFSET;
use crate::error::{Error, Result};
use crate::position::{Coordinates, Gtid, GtidSet, Position};
use crate::wire::{Wire, little_endian};

/// They are also the only clock of a thread that waits for the log, so this bounds a batch's delay.
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(50);
const HEADER_SIZE: usize = 19;

const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const HEARTBEAT: u8 = 27;
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const TRANSACTION_PAYLOAD: u8 = 40;
const TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;

pub(crate) struct Stream {
    events: BinlogStream,
    _socket: Arc<TcpStream>,
    /// Of the last event.
    pub end: Coordinates,
}

pub(crate) enum Arrival {
    Start(GroupStart),
    Events(Events),
    NewFile,
    /// The source has nothing to send.
    Heartbeat,
}

/// A group is a transaction, a half of an XA transaction, or one statement of DDL.
pub(crate) struct GroupStart {
    pub gtid: Gtid,
    /// In seconds since 1970.
    pub time: u32,
    /// It needs no `BEGIN`.
    pub is_transaction: bool,
    pub is_xa: bool,
    /// Its `ALTER TABLE` is logged twice, and may be rolled back.
    pub is_two_phase_alter: bool,
}

/// One, or a compressed transaction's.
pub(crate) struct Events(Event);

impl Connection {
    /// Returns the position that the stream really starts from, which may be earlier.
    pub fn into_stream(mut self, mut from: Position) -> Result<(Stream, Position)> {
        let period = HEARTBEAT_PERIOD.as_nanos();
        self.execute(&format!(
            "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}, \
             @source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4"
        ))?;
        let (request, mut end) =
            (BinlogRequest::new(self.settings.server_id), self.coordinates("", FIRST_OFFSET));
        let request = match &mut from {
            Position::File(start) => {
                // A request has only 32 bits for it.
                start.offset = u32::try_from(start.offset).map_or(FIRST_OFFSET, u64::from);
                end = start.clone();
                request.with_filename(start.file.as_bytes().to_vec()).with_pos(start.offset)
            }
            Position::Mysql(set) => request
                .with_use_gtid(true)
                .with_flags(BinlogDumpFlags::BINLOG_THROUGH_GTID)
                .with_sids(sids(set)?),
            Position::Mariadb(domains) => {
                self.execute(&format!(
                    "SET @slave_connect_state = '{}'",
                    String::from(domains.clone())
                ))?;
                request
            }
        };
        let events = self.conn.get_binlog_stream(request).map_err(|error| {
            Error::from(error).about("asking for the log, which needs the grant REPLICATION SLAVE")
        })?;
        Ok((Stream { events, _socket: self.socket, end }, from))
    }
}

fn sids(set: &GtidSet) -> Result<Vec<Sid<'static>>> {
    let text = String::from(set.clone());
    text.split_terminator(',')
        .map(|item| item.parse().map_err(|_| Error::malformed("a GTID")))
        .collect()
}

/// The library's own would allocate for each event.
fn checksum(event: &Event, data: &[u8]) -> [u8; 4] {
    let (header, mut bytes) = (event.header(), [0; HEADER_SIZE]);
    for (place, field) in [
        (0, header.timestamp()),
        (5, header.server_id()),
        (9, header.event_size()),
        (13, header.log_pos()),
    ] {
        bytes[place..place + 4].copy_from_slice(&field.to_le_bytes());
    }
    bytes[4] = header.event_type_raw();
    bytes[17..].copy_from_slice(&header.flags_raw().to_le_bytes());
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&bytes);
    hasher.update(data);
    hasher.finalize().to_le_bytes()
}

impl Stream {
    pub fn next(&mut self) -> Result<Arrival> {
        let event = self
            .events
            .next()
            .ok_or_else(|| Error::Passing("the source has ended the connection".into()))??;
        let (header, data) = (event.header(), event.data());
        let code = header.event_type_raw();
        if code != FORMAT_DESCRIPTION
            && event.checksum().is_some_and(|sent| sent != checksum(&event, data))
        {
            return Err(Error::Passing(format!(
                "an event after {}:{} is damaged",
                self.end.file, self.end.offset
            )));
        }
        match code {
            ROTATE => return self.rotate(&event).map(|()| Arrival::NewFile),
            HEARTBEAT if data == self.end.file.as_bytes() => {
                self.end.offset = self.end.offset.max(header.log_pos().into())
            }
            HEARTBEAT | FORMAT_DESCRIPTION => {}
            // Made up for this connection.
            _ if header.log_pos() == 0 => {}
            // One transaction can take a file past 4 GiB.
            _ => {
                self.end.offset += u64::from(header.log_pos().wrapping_sub(self.end.offset as u32))
            }
        }
        Ok(match code {
            HEARTBEAT => Arrival::Heartbeat,
            GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID => {
                Arrival::Start(GroupStart::parse(&event)?)
            }
            _ => Arrival::Events(Events(event)),
        })
    }

    fn rotate(&mut self, event: &Event) -> Result<()> {
        // The first comes before the event that says whether there are checksums.
        let checked =
            event.data().split_last_chunk().filter(|(data, last)| **last == checksum(event, data));
        let mut wire = Wire(checked.map_or(event.data(), |(data, _)| data));
        self.end.offset = wire.integer(8)?;
        self.end.file = String::from_utf8_lossy(wire.0).into();
        Ok(())
    }
}

impl GroupStart {
    fn parse(event: &Event) -> Result<Self> {
        let (header, mut wire) = (event.header(), Wire(event.data()));
        let (is_transaction, is_xa, is_two_phase_alter) = Default::default();
        let mut start = Self {
            gtid: Gtid::Anonymous,
            time: header.timestamp(),
            is_transaction,
            is_xa,
            is_two_phase_alter,
        };
        match header.event_type_raw() {
            ANONYMOUS_GTID => {}
            MARIADB_GTID => {
                let (number, domain, flags) =
                    (wire.integer(8)?, wire.integer(4)? as u32, wire.byte()?);
                let [is_standalone, has_commit_id, is_prepared, is_decided] =
                    [1, 2, 64, 128].map(|bit| flags & bit != 0);
                let more_flags = wire
                    .0
                    .get(if has_commit_id { 8 } else { 0 })
                    .filter(|_| !is_prepared && !is_decided);
                start.gtid = Gtid::Mariadb { domain, server: header.server_id(), number };
                (start.is_transaction, start.is_xa) = (!is_standalone, is_prepared);
                start.is_two_phase_alter = more_flags.is_some_and(|flags| flags & 0b1110 != 0);
            }
            _ => {
                let gtid: GtidEvent = event.read_event().map_err(|_| Error::malformed("a GTID"))?;
                let tag = gtid.tag().map_or("", |tag| tag.as_str()).into();
                start.gtid =
                    Gtid::Mysql { origin: (Uuid::from_bytes(gtid.sid()), tag), number: gtid.gno() };
            }
        }
        Ok(start)
    }
}

impl Events {
    /// Visits each one's code and data. A compressed transaction is inflated an event at a time.
    pub fn for_each(&self, mut visit: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        let code = self.0.header().event_type_raw();
        if code != TRANSACTION_PAYLOAD {
            return visit(code, self.0.data());
        }
        let malformed = |_| Error::malformed("a compressed transaction");
        let payload: TransactionPayloadEvent<'_> = self.0.read_event().map_err(malformed)?;
        let (mut reader, mut header, mut data) =
            (payload.decompressed().map_err(malformed)?, [0; HEADER_SIZE], Vec::new());
        while !reader.fill_buf().map_err(malformed)?.is_empty() {
            reader.read_exact(&mut header).map_err(malformed)?;
            data.resize((little_endian(&header[9..13]) as usize).saturating_sub(HEADER_SIZE), 0);
            reader.read_exact(&mut data).map_err(malformed)?;
            visit(header[4], &data)?;
        }
        Ok(())
    }
}
