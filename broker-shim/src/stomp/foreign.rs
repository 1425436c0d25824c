//! Recognises the clients of other protocols by their first bytes.

const HTTP_METHODS: [&str; 8] = ["GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "PRI "];

/// What the client speaks, and what it should use instead.
pub fn diagnose(first: &[u8]) -> Option<&'static str> {
    Some(match first {
        [b'A', b'M', b'Q', b'P', ..] => {
            "the client speaks AMQP, but this broker speaks only STOMP: use a STOMP client"
        }
        [0x10, ..] => "the client speaks MQTT, but this broker speaks only STOMP: use a STOMP client",
        [0x16, ..] => {
            "the client speaks TLS, but this port is plain: connect without TLS, or add [tls] to the settings"
        }
        _ if first.get(5..).is_some_and(|rest| rest.starts_with(b"ActiveMQ")) => {
            "the client speaks OpenWire, but this broker speaks only STOMP: use a STOMP client, or the ActiveMQ plug-in"
        }
        _ if HTTP_METHODS.iter().any(|method| first.starts_with(method.as_bytes())) => {
            "the client speaks HTTP, but this port is for STOMP: use the --http port, or the --ws port for WebSocket"
        }
        _ => return None,
    })
}

/// The same for a port that serves TLS.
pub fn diagnose_before_tls(first: &[u8]) -> Option<&'static str> {
    match first {
        [] | [0x16, ..] => None,
        _ if first.starts_with(b"GET ") => Some(
            "the client speaks plain HTTP, but this port serves TLS: use wss:// on the --ws port, or https:// on the --http port",
        ),
        _ => diagnose(first).or(Some(
            "the client does not speak TLS, but this port serves only TLS: turn it on in the client",
        )),
    }
}
