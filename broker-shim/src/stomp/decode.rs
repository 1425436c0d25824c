//! Finds frames in a stream of bytes. However the stream is cut up, each byte is looked at a
//! bounded number of times.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::BuildHasher;

use memchr::{memchr, memchr_iter, memchr2_iter};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::encode::Version;

/// The most headers in one frame.
const MAX_HEADERS: usize = 1000;
/// Up to this many headers are kept without allocating.
const FEW_HEADERS: usize = 16;

/// The bytes are not a STOMP frame, or it is too large.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The command and headers pass the limit, given in bytes.
    #[error("a frame's headers are longer than the limit of {0} bytes")]
    HeadersTooLarge(usize),
    /// The whole frame passes the limit, given in bytes.
    #[error("a frame is longer than the limit of {0} bytes")]
    TooLarge(usize),
    /// The frame breaks the protocol's grammar.
    #[error("malformed frame: {0}")]
    Malformed(&'static str),
}

/// One STOMP frame, borrowed from the buffer that it arrived in.
#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    /// `SEND`, `MESSAGE` and so on.
    pub command: &'a str,
    headers: SmallVec<[(Cow<'a, str>, Cow<'a, str>); FEW_HEADERS]>,
    /// The body, without its closing NUL.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// The unescaped value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().find(|header| header.0 == name).map(|header| header.1)
    }

    /// Every header, in order. Of a repeated one, only the first counts.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(crate) fn may_have_body(&self) -> bool {
        matches!(self.command, "SEND" | "MESSAGE" | "ERROR")
    }

    /// Repeats are rare, and a quick hash rules them out. Names that are made to collide only get the slow one.
    fn drop_repeats(&mut self) {
        let mut hashes: SmallVec<[u32; 4 * FEW_HEADERS]> =
            self.headers().map(|(name, _)| FxBuildHasher.hash_one(name) as u32).collect();
        hashes.sort_unstable();
        if hashes.windows(2).any(|pair| pair[0] == pair[1]) {
            let mut seen = HashSet::new();
            self.headers.retain(|(name, _)| seen.insert(name.clone()));
        }
    }
}

/// How much is known of the frame at the front of the buffer.
#[derive(Clone, Copy)]
enum Progress {
    Headers { searched: usize },
    OpenBody { start: usize, searched: usize },
    SizedBody { start: usize, end: usize },
}

pub(crate) struct Decoder {
    pub version: Version,
    max_header_bytes: usize,
    max_frame_bytes: usize,
    progress: Progress,
}

impl Decoder {
    pub fn new(version: Version, max_header_bytes: usize, max_frame_bytes: usize) -> Self {
        Self { version, max_header_bytes, max_frame_bytes, progress: Progress::Headers { searched: 0 } }
    }

    pub fn set_limits(&mut self, max_header_bytes: usize, max_frame_bytes: usize) {
        (self.max_header_bytes, self.max_frame_bytes) = (max_header_bytes, max_frame_bytes);
        if let Progress::Headers { searched } = &mut self.progress {
            *searched = 0;
        }
    }

    /// The whole length of the unfinished frame, if it has stated one.
    pub fn expected_bytes(&self) -> Option<usize> {
        match self.progress {
            Progress::SizedBody { end, .. } => Some(end + 1),
            _ => None,
        }
    }

    /// Takes the next frame, and any heart-beats before it, off the front of `input`. After `None`,
    /// call again with what was left and more.
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, FrameError> {
        while let [b'\n' | b'\r', rest @ ..] = *input {
            *input = rest;
        }
        let (bytes, mut parsed) = (*input, None);
        let (start, end) = loop {
            match self.progress {
                Progress::Headers { searched } => {
                    let Some(start) = self.find_body(bytes, searched)? else { return Ok(None) };
                    self.progress = self.body_of(parsed.insert(self.parse_head(&bytes[..start])?), start)?;
                }
                Progress::OpenBody { start, searched } => {
                    let allowed = &bytes[..bytes.len().min(self.max_frame_bytes)];
                    match allowed.get(searched..).and_then(|rest| memchr(0, rest)) {
                        Some(at) => break (start, searched + at),
                        None if bytes.len() >= self.max_frame_bytes => {
                            return Err(FrameError::TooLarge(self.max_frame_bytes));
                        }
                        None => self.progress = Progress::OpenBody { start, searched: bytes.len() },
                    }
                    return Ok(None);
                }
                Progress::SizedBody { start, end } => match bytes.get(end) {
                    Some(0) => break (start, end),
                    Some(_) => {
                        return Err(FrameError::Malformed("the body is longer than its content-length"));
                    }
                    None => return Ok(None),
                },
            }
        };
        let mut frame = parsed.map_or_else(|| self.parse_head(&bytes[..start]), Ok)?;
        frame.body = &bytes[start..end];
        (*input, self.progress) = (&bytes[end + 1..], Progress::Headers { searched: 0 });
        Ok(Some(frame))
    }

    /// The offset just past the blank line.
    fn find_body(&mut self, bytes: &[u8], searched: usize) -> Result<Option<usize>, FrameError> {
        let allowed = &bytes[..bytes.len().min(self.max_header_bytes)];
        for at in memchr2_iter(b'\n', 0, &allowed[searched..]).map(|at| searched + at) {
            match &bytes[..=at] {
                [.., 0] => return Err(FrameError::Malformed("a NUL comes before the end of the headers")),
                [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] => return Ok(Some(at + 1)),
                _ => {}
            }
        }
        if bytes.len() >= self.max_header_bytes {
            return Err(FrameError::HeadersTooLarge(self.max_header_bytes));
        }
        self.progress = Progress::Headers { searched: bytes.len() };
        Ok(None)
    }

    fn body_of(&self, frame: &Frame, start: usize) -> Result<Progress, FrameError> {
        // Clients that copy a MESSAGE's headers into their ACK send its length with no body.
        let Some(length) = frame.header("content-length").filter(|_| frame.may_have_body()) else {
            return Ok(Progress::OpenBody { start, searched: start });
        };
        let length =
            length.trim().parse().map_err(|_| FrameError::Malformed("content-length is not a size"))?;
        let end = start.checked_add(length).filter(|&end| end < self.max_frame_bytes);
        Ok(Progress::SizedBody { start, end: end.ok_or(FrameError::TooLarge(self.max_frame_bytes))? })
    }

    fn parse_head<'a>(&self, head: &'a [u8]) -> Result<Frame<'a>, FrameError> {
        let head = str::from_utf8(head).map_err(|_| FrameError::Malformed("the headers are not UTF-8"))?;
        let mut start = 0;
        let mut lines = memchr_iter(b'\n', head.as_bytes()).map(|end| {
            let line = &head[std::mem::replace(&mut start, end + 1)..end];
            line.strip_suffix('\r').unwrap_or(line)
        });
        let command = lines.next().unwrap_or_default().trim_end();
        let is_escaped = self.version != Version::V1_0
            && !matches!(command, "CONNECT" | "STOMP" | "CONNECTED")
            && memchr(b'\\', head.as_bytes()).is_some();
        let mut frame = Frame { command, headers: SmallVec::new(), body: &[] };
        for (count, line) in lines.take_while(|line| !line.is_empty()).enumerate() {
            if count == MAX_HEADERS {
                return Err(FrameError::Malformed("it has more than 1000 headers"));
            }
            let colon = line.bytes().position(|byte| byte == b':');
            let colon = colon.ok_or(FrameError::Malformed("a header has no colon"))?;
            let (name, value) = match (&line[..colon], &line[colon + 1..]) {
                (name, value) if is_escaped => (unescape(name)?, unescape(value)?),
                (name, value) if self.version == Version::V1_0 => (name.trim().into(), value.trim().into()),
                (name, value) => (name.into(), value.into()),
            };
            frame.headers.push((name, value));
        }
        frame.drop_repeats();
        Ok(frame)
    }
}

fn unescape(text: &str) -> Result<Cow<'_, str>, FrameError> {
    if !text.contains('\\') {
        return Ok(text.into());
    }
    let (mut plain, mut characters) = (String::with_capacity(text.len()), text.chars());
    while let Some(character) = characters.next() {
        plain.push(match (character == '\\').then(|| characters.next()) {
            None => character,
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('c')) => ':',
            Some(Some('\\')) => '\\',
            Some(_) => return Err(FrameError::Malformed("a backslash in a header must be doubled")),
        });
    }
    Ok(plain.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(mut bytes: &[u8]) -> FrameError {
        Decoder::new(Version::V1_2, 64, 128).decode(&mut bytes).unwrap_err()
    }

    #[test]
    fn limits_apply_before_the_rest_arrives() {
        assert_eq!(error(&[b'A'; 64]), FrameError::HeadersTooLarge(64));
        assert_eq!(error(b"SEND\ncontent-length:4611686018427387904\n\n"), FrameError::TooLarge(128));
        assert_eq!(error(b"SEND\ncontent-length:18446744073709551615\n\n"), FrameError::TooLarge(128));
        assert_eq!(error(&[b"SEND\n\n".as_slice(), &[b'x'; 128]].concat()), FrameError::TooLarge(128));
    }

    #[test]
    fn bad_grammar_is_refused() {
        for bytes in [&b"SEND\nk\n\n\0"[..], b"SEND\nk:\\t\n\n\0", b"SEND\nk:\xff\n\n\0", b"SEND\n\0"] {
            assert!(matches!(error(bytes), FrameError::Malformed(_)), "{bytes:?}");
        }
    }

    #[test]
    fn the_first_of_a_repeated_header_counts_however_many_there_are() {
        let headers: String = (0..100).map(|n| format!("k{}:{n}\n", n % 50)).collect();
        let text = format!("SEND\n{headers}\n\0");
        let frame = Decoder::new(Version::V1_2, 1000, 1000).decode(&mut text.as_bytes()).unwrap().unwrap();
        assert!(frame.headers().map(|header| header.1.parse::<u32>().unwrap()).eq(0..50));
    }
}
