//! STOMP frames, the WebSocket frames that may carry them, and the destinations that they name.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    stowlog_broker::fuzzing::stomp(bytes);
    stowlog_broker::fuzzing::websocket(bytes);
    stowlog_broker::fuzzing::address(bytes);
});
