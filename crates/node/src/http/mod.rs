//! The HTTP/1.1 server.
//!
//! It is built on `httparse` rather than `hyper` so that a body is read straight into memory that
//! the budget has granted, and a small request allocates almost nothing.

mod admin;
mod body;
mod commands;
mod connection;
mod forward;
mod head;
mod header_values;
mod labels;
mod load;
mod login;
mod response;
mod routes;
mod status;
mod transactions;

use std::io;
use std::rc::Rc;

use self::body::Body;
use self::connection::Connection;
use self::login::Login;
use self::response::{Response, Status};
use self::routes::Route;
use crate::load::Refusal;
use crate::messages::Arrival;
use crate::runtime::{Accepted, yield_if_needed};
use crate::shard::Shard;

/// Answers one connection's requests, in order, until it closes.
pub(crate) async fn serve(shard: Rc<Shard>, socket: Accepted) {
    let Some((seat, stream)) = shard.admit_connection(socket, Arrival::Http).await else { return };
    let mut connection = Connection::new(stream, &shard.context.config);
    let outcome = match &seat.refusal {
        None => serve_requests(&shard, connection).await,
        Some(refusal) => {
            let (mut response, is_denied) =
                (Response::default(), matches!(refusal, Refusal::Denied(_)));
            response.fail(
                if is_denied { Status::Forbidden } else { Status::Unavailable },
                &refusal.to_string(),
            );
            connection.send_and_close(&response).await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn serve_requests(shard: &Shard, mut connection: Connection) -> io::Result<()> {
    let (mut response, mut upstream, mut login) = (Response::default(), None, Login::default());
    loop {
        let (route, framing) = match connection
            .read_head(shard, &mut login, |head, login| Route::of(shard, head, login))
            .await?
        {
            Some(Ok(request)) => request,
            Some(Err((status, cause))) => {
                response.fail(status, &cause);
                return connection.send_and_close(&response).await;
            }
            None => return Ok(()),
        };
        shard.begin_request();
        let is_waiter = matches!(&route, Route::Load(load) if load.awaits_visibility());
        let mut body = Body::new(&mut connection, &framing);
        let has_answer = route.answer(shard, &mut upstream, &mut body, &mut response).await;
        let goes_on = framing.keeps_alive && body.skip_if_buffered() && !shard.is_draining();
        let sent =
            if has_answer { connection.send(&response, &framing, goes_on).await } else { Ok(()) };
        shard.end_request();
        sent?;
        if !has_answer {
            return Ok(());
        }
        if !goes_on {
            return connection.linger().await;
        }
        if is_waiter {
            // The others that the same commit has woken get their replies before anything is read.
            futures_lite::future::yield_now().await;
        }
        // Pipelined requests that need no waiting would otherwise have the shard to themselves.
        yield_if_needed().await;
    }
}
