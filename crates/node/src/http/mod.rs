//! The HTTP/1.1 server.
//!
//! It is built on `httparse` rather than `hyper` so that a body is read straight into memory that
//! the budget has granted, and a small request allocates almost nothing.

mod admin;
mod body;
mod connection;
mod head;
mod response;
mod routes;
mod stream_load;

use std::io;
use std::rc::Rc;

use self::body::Body;
use self::connection::Connection;
use self::response::{Response, Status};
use self::routes::Route;
use crate::shard::Shard;

/// Answers one connection's requests, in order, until it closes.
pub(crate) async fn serve(shard: Rc<Shard>, stream: std::net::TcpStream) {
    let limit = shard.context.config.connections_max.div_ceil(shard.context.slots.shards());
    shard.connections.update(|count| count + 1);
    let outcome = match Connection::new(stream) {
        Ok(mut connection) if shard.connections.get() > limit => {
            let mut response = Response::default();
            response.fail(Status::Unavailable, "the node has too many connections");
            connection.send_and_close(&response).await
        }
        Ok(connection) => serve_requests(&shard, connection).await,
        Err(error) => Err(error),
    };
    shard.connections.update(|count| count - 1);
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn serve_requests(shard: &Shard, mut connection: Connection) -> io::Result<()> {
    let mut response = Response::default();
    loop {
        let (route, framing) = match connection.read_head(|head| Route::of(shard, head)).await? {
            Some(Ok(request)) => request,
            Some(Err((status, cause))) => {
                response.fail(status, &cause);
                return connection.send_and_close(&response).await;
            }
            None => return Ok(()),
        };
        shard.begin_request();
        let mut body = Body::new(&mut connection, &framing);
        let has_answer = route.answer(shard, &mut body, &mut response).await;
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
    }
}
