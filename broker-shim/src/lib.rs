//! A thin STOMP broker on the stowlog storage engine.
