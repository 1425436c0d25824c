//! Writes frames into a buffer.

use std::fmt::{self, Display, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    V1_0,
    V1_1,
    V1_2,
}

/// The bytes that some version escapes.
const IS_SPECIAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = matches!(byte as u8, b'\n' | b'\r' | b':' | b'\\' | 0);
        byte += 1;
    }
    table
};

/// A frame whose headers are being written.
pub(crate) struct Head<'a> {
    bytes: &'a mut Vec<u8>,
    version: Version,
}

impl<'a> Head<'a> {
    pub fn new(bytes: &'a mut Vec<u8>, version: Version, command: &str) -> Self {
        bytes.extend_from_slice(command.as_bytes());
        bytes.push(b'\n');
        let version = if matches!(command, "CONNECT" | "CONNECTED") { Version::V1_0 } else { version };
        Self { bytes, version }
    }

    /// A header whose name and value may hold anything.
    pub fn any(&mut self, name: &str, value: &str) -> &mut Self {
        self.escape(name, true);
        self.text("", value)
    }

    /// A header whose name needs no escaping.
    pub fn text(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.line(name, |head| head.escape(value, false))
    }

    pub fn optional(&mut self, name: &'static str, value: Option<&str>) -> &mut Self {
        match value {
            Some(value) => self.text(name, value),
            None => self,
        }
    }

    pub fn number(&mut self, name: &'static str, value: impl itoa::Integer) -> &mut Self {
        self.line(name, |head| head.bytes.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()))
    }

    pub fn display(&mut self, name: &'static str, value: impl Display) -> &mut Self {
        self.line(name, |head| write!(head, "{value}").expect("writing to memory cannot fail"))
    }

    /// Ends the headers. The body and its NUL are the caller's to add.
    pub fn end(&mut self) {
        self.bytes.push(b'\n');
    }

    /// Ends the frame.
    pub fn finish(&mut self, body: &[u8]) {
        self.end();
        self.bytes.extend_from_slice(body);
        self.bytes.push(0);
    }

    #[inline]
    fn line(&mut self, name: &str, value: impl FnOnce(&mut Self)) -> &mut Self {
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.push(b':');
        value(self);
        self.bytes.push(b'\n');
        self
    }

    /// Version 1.0 has no escapes, but borrows them where the text would otherwise forge a header.
    /// No version can carry a NUL.
    fn escape(&mut self, text: &str, is_name: bool) {
        let mut rest = text.as_bytes();
        while let Some(at) = rest.iter().position(|&byte| IS_SPECIAL[usize::from(byte)]) {
            self.bytes.extend_from_slice(&rest[..at]);
            self.bytes.extend_from_slice(match rest[at] {
                0 => "\u{FFFD}".as_bytes(),
                b'\n' => b"\\n",
                b'\r' if self.version == Version::V1_2 => b"\\r",
                b':' if is_name || self.version != Version::V1_0 => b"\\c",
                b'\\' if self.version != Version::V1_0 => b"\\\\",
                _ => &rest[at..=at],
            });
            rest = &rest[at + 1..];
        }
        self.bytes.extend_from_slice(rest);
    }
}

impl Write for Head<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.escape(text, false);
        Ok(())
    }
}
