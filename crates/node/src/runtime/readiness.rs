//! Tells one executor's tasks when their sockets are ready.
//!
//! glommio gives io_uring a poll for every read, and each that another core completes interrupts
//! the shard. Here the sockets share one edge-triggered epoll, and io_uring polls only that.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::task::Waker;

use glommio::io::PollableFd;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

const EVENTS_PER_TURN: usize = 1024;
const ENDED: EventFlags = EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR);

thread_local! {
    static POLLER: RefCell<Weak<Poller>> = RefCell::default();
}

#[derive(Default)]
pub(super) struct Readiness {
    /// Its input has all been read, and none has been reported since.
    is_drained: Cell<bool>,
    /// That is reported once, perhaps together with the last input.
    has_ended: Cell<bool>,
    reader: Cell<Option<Waker>>,
    writer: Cell<Option<Waker>>,
}

impl Readiness {
    pub fn may_have_input(&self) -> bool {
        !self.is_drained.get() || self.has_ended.get()
    }

    pub fn handle_drained(&self) {
        self.is_drained.set(true);
    }

    pub fn wake_on_input(&self, waker: &Waker) {
        self.reader.set(Some(waker.clone()));
    }

    pub fn wake_on_room(&self, waker: &Waker) {
        self.writer.set(Some(waker.clone()));
    }

    fn handle_event(&self, flags: EventFlags) {
        self.has_ended.update(|has_ended| has_ended || flags.intersects(ENDED));
        if flags.intersects(EventFlags::IN | ENDED) {
            self.is_drained.set(false);
            self.reader.take().into_iter().for_each(Waker::wake);
        }
        if flags.intersects(EventFlags::OUT | ENDED) {
            self.writer.take().into_iter().for_each(Waker::wake);
        }
    }
}

pub(super) struct Poller {
    epoll: OwnedFd,
    /// By descriptor.
    sockets: RefCell<HashMap<u64, Rc<Readiness>>>,
}

impl Poller {
    /// It is made on first use, and ends with the executor.
    pub fn of_this_executor() -> io::Result<Rc<Self>> {
        if let Some(poller) = POLLER.with_borrow(Weak::upgrade) {
            return Ok(poller);
        }
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let poller = Rc::new(Self { epoll, sockets: RefCell::default() });
        POLLER.set(Rc::downgrade(&poller));
        let own = poller.clone();
        super::tasks::spawn(async move {
            let Err(error) = own.run().await;
            panic!("cannot wait for sockets: {error}");
        });
        Ok(poller)
    }

    pub fn add(&self, socket: impl AsFd) -> io::Result<Rc<Readiness>> {
        let (key, readiness) = (socket.as_fd().as_raw_fd() as u64, Rc::<Readiness>::default());
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll, socket, EventData::new_u64(key), changes)?;
        self.sockets.borrow_mut().insert(key, readiness.clone());
        Ok(readiness)
    }

    /// Closing would not do this while another shard has a duplicate.
    pub fn remove(&self, socket: impl AsFd) {
        self.sockets.borrow_mut().remove(&(socket.as_fd().as_raw_fd() as u64));
        let _ = epoll::delete(&self.epoll, socket);
    }

    async fn run(&self) -> io::Result<std::convert::Infallible> {
        let (pollable, at_once) = (PollableFd::new(self.epoll.as_fd())?, Timespec::default());
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        loop {
            pollable.readable().await?;
            // A wait of no length is never interrupted.
            epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&at_once))?;
            for event in events.drain(..) {
                let readiness = self.sockets.borrow().get(&event.data.u64()).cloned();
                readiness.inspect(|readiness| readiness.handle_event(event.flags));
            }
        }
    }
}
