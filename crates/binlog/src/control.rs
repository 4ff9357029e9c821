//! Stops a thread that may be asleep or waiting for the source.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use millrace_core::lock;

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Control {
    is_stopping: AtomicBool,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
    woken: Condvar,
}

impl Control {
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_stopping() { Err(Error::Stopped) } else { Ok(()) }
    }

    pub fn sleep(&self, time: Duration) -> Result<()> {
        drop(self.woken.wait_timeout_while(lock(&self.sockets), time, |_| !self.is_stopping()));
        self.check()
    }

    pub fn watch(&self, socket: &Arc<TcpStream>) -> Result<()> {
        let mut sockets = lock(&self.sockets);
        sockets.retain(|each| each.strong_count() > 0);
        sockets.push(Arc::downgrade(socket));
        self.check()
    }

    /// The thread may finish what it is doing.
    pub fn ask_to_stop(&self) {
        let _sockets = lock(&self.sockets);
        self.is_stopping.store(true, Ordering::Relaxed);
        self.woken.notify_all();
    }

    /// Its connections fail.
    pub fn interrupt(&self) {
        self.ask_to_stop();
        for socket in lock(&self.sockets).iter().filter_map(Weak::upgrade) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
