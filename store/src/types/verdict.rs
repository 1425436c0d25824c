/// What a consumer's filter makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver it, unless another consumer takes it first.
    Take,
    /// Leave it for other consumers. This one is not offered it again until it has been given back, or
    /// the consumer is [rewound](crate::Consumer::rewind).
    Skip,
    /// Acknowledge it unseen, as a subscriber does with what it has no interest in.
    Discard,
}
