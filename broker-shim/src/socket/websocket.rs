//! WebSocket as a carrier of bytes.
//!
//! tungstenite does the handshake and reads and writes frame headers. Its reader would gather each whole
//! message outside the socket budget, even before a login, so payloads are unmasked here as they arrive.

use std::io::{self, Cursor};
use std::str::FromStr;

use serde::Deserialize;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, Uri, header};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

/// In order of preference.
const SUBPROTOCOLS: [&str; 4] = ["v12.stomp", "v11.stomp", "v10.stomp", "stomp"];
const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;
/// A close frame with the status 1000, a normal closure.
pub const CLOSE_FRAME: [u8; 4] = [0x88, 2, 0x03, 0xe8];

/// A web site whose pages may connect, such as `https://shop.example`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

/// The text is not an origin.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an origin: write SCHEME://HOST or SCHEME://HOST:PORT, with no path or wildcard")]
pub struct OriginError(String);

impl FromStr for Origin {
    type Err = OriginError;

    /// It keeps the origin as a browser writes it: in lower case, and without a default port.
    fn from_str(text: &str) -> Result<Self, OriginError> {
        let uri = text.trim().to_ascii_lowercase().parse::<Uri>().ok();
        let uri = uri
            .filter(|uri| uri.path_and_query().is_none_or(|path| path == "/") && !text.contains(['*', '@']));
        let origin = uri.as_ref().and_then(|uri| {
            let (scheme, authority) = (uri.scheme_str()?, uri.authority()?);
            let is_default = matches!((scheme, uri.port_u16()), ("http", Some(80)) | ("https", Some(443)));
            Some(format!("{scheme}://{}", if is_default { authority.host() } else { authority.as_str() }))
        });
        origin.map(Origin).ok_or_else(|| OriginError(text.into()))
    }
}

impl TryFrom<String> for Origin {
    type Error = OriginError;

    fn try_from(text: String) -> Result<Self, OriginError> {
        text.parse()
    }
}

/// Answers the opening handshake. A request without an origin is not from a browser, and is admitted.
pub async fn handshake(socket: impl super::Socket, origins: &[Origin]) -> io::Result<()> {
    let mut refusal = None;
    let answer = |request: &Request, mut response: Response| {
        let values = |name| {
            request.headers().get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let is_listed = |text: &str| text.parse().is_ok_and(|origin| origins.contains(&origin));
        if let Some(origin) = values(header::ORIGIN).find(|origin| !is_listed(origin)) {
            refusal = Some(format!(
                "the origin {:?} is not in ws_origins",
                origin.chars().take(100).collect::<String>()
            ));
            let mut forbidden = ErrorResponse::new(refusal.clone());
            *forbidden.status_mut() = StatusCode::FORBIDDEN;
            return Err(forbidden);
        }
        let is_offered = |name: &&str| {
            values(header::SEC_WEBSOCKET_PROTOCOL)
                .any(|list| list.split(',').any(|offer| offer.trim() == *name))
        };
        if let Some(name) = SUBPROTOCOLS.into_iter().find(is_offered) {
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        Ok(response)
    };
    let outcome = tokio_tungstenite::accept_hdr_async(socket, answer).await.map(drop);
    outcome
        .map_err(|error| io::Error::other(refusal.unwrap_or(format!("not a WebSocket handshake: {error}"))))
}

/// Makes `bytes[start..]`, and `rest` after it, one message. Browsers read text only if it is UTF-8.
pub fn insert_header(bytes: &mut Vec<u8>, start: usize, rest: &[&[u8]]) {
    let parts = [&bytes[start..]].into_iter().chain(rest.iter().copied());
    let is_text = parts.clone().all(|part| str::from_utf8(part).is_ok());
    let header = header_of(
        OpCode::Data(if is_text { Data::Text } else { Data::Binary }),
        parts.map(<[u8]>::len).sum(),
    );
    bytes.splice(start..start, header);
}

fn header_of(opcode: OpCode, payload_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(MAX_HEADER_BYTES);
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(payload_bytes as u64, &mut bytes).expect("writing to memory cannot fail");
    bytes
}

/// The frame whose payload is arriving.
struct Arriving {
    opcode: OpCode,
    mask: [u8; 4],
    left_bytes: u64,
}

/// Takes the framing off a client's bytes. STOMP finds its own boundaries, so those of messages are not kept.
#[derive(Default)]
pub struct Unframer {
    /// The part of a header, or of a control frame's payload, that has come so far.
    partial: Vec<u8>,
    arriving: Option<Arriving>,
    /// The answer to the latest ping.
    pub pong: Option<Vec<u8>>,
    pub is_closed: bool,
}

impl Unframer {
    /// Replaces `bytes[start..]` with the payload in it.
    pub fn unframe(&mut self, bytes: &mut Vec<u8>, start: usize) -> io::Result<()> {
        let (mut read, mut kept) = (start, start);
        while read < bytes.len() && !self.is_closed {
            if self.arriving.is_none() {
                read += self.read_header(&bytes[read..])?;
            }
            let Some(frame) = &mut self.arriving else { break };
            let payload = read..read + frame.left_bytes.min((bytes.len() - read) as u64) as usize;
            bytes[payload.clone()].iter_mut().enumerate().for_each(|(at, byte)| *byte ^= frame.mask[at % 4]);
            frame.mask.rotate_left(payload.len() % 4);
            (read, frame.left_bytes) = (payload.end, frame.left_bytes - payload.len() as u64);
            if let OpCode::Data(_) = frame.opcode {
                bytes.copy_within(payload.clone(), kept);
                kept += payload.len();
            } else {
                self.partial.extend_from_slice(&bytes[payload]);
            }
            if let Some(whole) = self.arriving.take_if(|frame| frame.left_bytes == 0) {
                self.is_closed = whole.opcode == OpCode::Control(Control::Close);
                if whole.opcode == OpCode::Control(Control::Ping) {
                    let header = header_of(OpCode::Control(Control::Pong), self.partial.len());
                    self.pong = Some([&header[..], &self.partial].concat());
                }
                self.partial.clear();
            }
        }
        bytes.truncate(kept);
        Ok(())
    }

    /// Returns how many of `bytes` belong to the header.
    fn read_header(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let known = self.partial.len();
        self.partial.extend(bytes.iter().take(MAX_HEADER_BYTES - known));
        let mut cursor = Cursor::new(&self.partial);
        let parsed = FrameHeader::parse(&mut cursor).map_err(io::Error::other)?;
        let Some((header, left_bytes)) = parsed else { return Ok(self.partial.len() - known) };
        let is_control = matches!(header.opcode, OpCode::Control(_));
        let is_bad = header.rsv1
            || header.rsv2
            || header.rsv3
            || is_control && (left_bytes > MAX_CONTROL_BYTES || !header.is_final);
        let mask =
            header.mask.filter(|_| !is_bad).ok_or_else(|| io::Error::other("malformed WebSocket frame"))?;
        let used = cursor.position() as usize - known;
        self.arriving = Some(Arriving { opcode: header.opcode, mask, left_bytes });
        self.partial.clear();
        Ok(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_kept_as_a_browser_writes_it() {
        for text in ["https://shop.example", "HTTPS://Shop.Example/", " https://shop.example:443"] {
            assert_eq!(text.parse::<Origin>().unwrap().0, "https://shop.example");
        }
        for text in ["", "*", "null", "shop.example", "https://*.example", "https://shop.example/app"] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
