use bytes::Bytes;

use crate::Message;

/// What a [batch](crate::Destination::send_batch) can be made of: a [`Message`], or bytes or text that are to be
/// the body of one. Owned and borrowed forms both do.
pub trait Payload {
    /// The body.
    fn body(&self) -> &[u8];

    /// The whole message, if there is more to it than its body.
    fn message(&self) -> Option<&Message> {
        None
    }

    /// The message, for one that is too large or too unusual to be copied into a run.
    fn into_message(self) -> Message;
}

macro_rules! messages {
    ($($type:ty => $to_message:expr;)*) => {$(
        impl Payload for $type {
            #[inline]
            fn body(&self) -> &[u8] {
                &self.body
            }

            #[inline]
            fn message(&self) -> Option<&Message> {
                Some(self)
            }

            fn into_message(self) -> Message {
                $to_message(self)
            }
        }
    )*};
}

messages! {
    Message => Message::from;
    &Message => Message::clone;
}

macro_rules! bodies {
    ($([$($generics:tt)*] $type:ty => $to_bytes:expr;)*) => {$(
        impl<$($generics)*> Payload for $type {
            #[inline]
            fn body(&self) -> &[u8] {
                self.as_ref()
            }

            fn into_message(self) -> Message {
                Message::new($to_bytes(self))
            }
        }
    )*};
}

fn copied(body: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(body.as_ref())
}

bodies! {
    [] Bytes => Bytes::from;
    [] Vec<u8> => Bytes::from;
    [] String => Bytes::from;
    [] &Bytes => Bytes::clone;
    [] &[u8] => copied;
    [] &&[u8] => copied;
    [] &Vec<u8> => copied;
    [] &String => copied;
    [] &str => copied;
    [] &&str => copied;
    [const BYTES: usize] [u8; BYTES] => copied;
    [const BYTES: usize] &[u8; BYTES] => copied;
}
