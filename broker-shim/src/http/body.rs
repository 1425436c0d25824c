//! Reads a request's body, within limits of size, time and memory.

use std::sync::Arc;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::listener::IO_TIMEOUT;
use super::problem::{Problem, Result};

const MAX_BYTES: usize = 64 << 10;
const MAX_SEND_BYTES: usize = 16 << 20;

/// The bytes that the requests of all senders may hold between them.
pub fn budget() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(2 * MAX_SEND_BYTES))
}

pub async fn read(State(budget): State<Arc<Semaphore>>, request: Request, next: Next) -> Result<Response> {
    let limit = if request.uri().path() == "/api/send" { MAX_SEND_BYTES } else { MAX_BYTES };
    let too_large = || {
        let reason = format!("the body is cut short, or over the limit of {limit} bytes");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let (head, body) = request.into_parts();
    let stated = body.size_hint().exact().unwrap_or(limit as u64);
    if stated > limit as u64 {
        return Err(too_large());
    }
    // Small bodies need no share, since the limit on connections bounds them.
    let share = if stated > MAX_BYTES as u64 { stated as u32 } else { 0 };
    let busy = |_| Problem::unavailable("the broker is busy with other large messages; try again");
    let _share = timeout(IO_TIMEOUT, budget.acquire_many(share)).await.map_err(busy)?;
    let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
    let bytes = timeout(IO_TIMEOUT, to_bytes(body, limit)).await.map_err(slow)?.map_err(|_| too_large())?;
    Ok(next.run(Request::from_parts(head, Body::from(bytes))).await)
}
