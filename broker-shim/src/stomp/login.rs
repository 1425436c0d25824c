//! The first frame of a connection.

use std::future::poll_fn;
use std::task::Poll;

use super::decode::{Decoder, Frame};
use super::encode::{Head, Version};
use super::error::{ProtocolError, QUOTED_CHARACTERS, Result};
use super::foreign;
use super::heartbeat::Heartbeat;
use crate::routing::{ClientInfo, Peer, Session};
use crate::shared::Shared;
use crate::socket::{ALLOWANCE_BYTES, Filled, Input, Socket};

/// Some clients use ActiveMQ's headers only if they find its name here.
const SERVER: &str = concat!("stowlog/", env!("CARGO_PKG_VERSION"), " (ActiveMQ-compatible)");
const VERSIONS: [(&str, Version); 3] =
    [("1.2", Version::V1_2), ("1.1", Version::V1_1), ("1.0", Version::V1_0)];

/// What a client asked for in its CONNECT frame.
pub struct Connect {
    version: (&'static str, Version),
    login: String,
    passcode: String,
    client_id: Option<String>,
    receipt: Option<String>,
    heartbeat: Heartbeat,
}

pub struct LoggedIn {
    pub session: Session,
    pub version: Version,
    pub heartbeat: Heartbeat,
    /// The CONNECTED frame.
    pub reply: Vec<u8>,
}

/// Reads the first frame, which must fit the allowance so that a client that has not logged in takes no shared memory.
/// `None` means that the client went away.
pub async fn read_connect(socket: &mut dyn Socket, input: &mut Input) -> Result<Option<Connect>> {
    let mut decoder = Decoder::new(Version::V1_2, ALLOWANCE_BYTES, ALLOWANCE_BYTES);
    poll_fn(|context| {
        let mut connect = None;
        while connect.is_none() {
            match input.fill(socket, context) {
                Ok(Filled::More) => input.consume(|bytes, _| {
                    if let Some(advice) = foreign::diagnose(bytes) {
                        return Err(ProtocolError::Foreign(advice));
                    }
                    connect = decoder.decode(bytes)?.map(|frame| Connect::read(&frame)).transpose()?;
                    Result::<_>::Ok(None)
                })?,
                Ok(Filled::Nothing) => break,
                Ok(Filled::End | Filled::CloseFrame | Filled::NoMemory) | Err(_) => {
                    return Poll::Ready(Ok(None));
                }
            }
        }
        input.shrink();
        connect.map_or(Poll::Pending, |connect| Poll::Ready(Ok(Some(connect))))
    })
    .await
}

impl Connect {
    fn read(frame: &Frame) -> Result<Self> {
        if !matches!(frame.command, "CONNECT" | "STOMP") {
            return Err(ProtocolError::Other("the first frame must be CONNECT"));
        }
        let offer = frame.header("accept-version").unwrap_or("1.0");
        let version =
            VERSIONS.into_iter().find(|(name, _)| offer.split(',').any(|offered| offered.trim() == *name));
        let version = version.ok_or(ProtocolError::NoCommonVersion)?;
        let is_old = version.1 == Version::V1_0;
        let header =
            |name| frame.header(name).map(|value| if is_old { value.trim() } else { value }.to_owned());
        Ok(Self {
            version,
            login: header("login").unwrap_or_default(),
            passcode: header("passcode").unwrap_or_default(),
            client_id: header("client-id").filter(|id| !id.is_empty()),
            receipt: header("receipt"),
            heartbeat: Heartbeat::agree(frame.header("heart-beat").filter(|_| !is_old))?,
        })
    }

    pub async fn admit(self, shared: &Shared, peer: Peer) -> Result<LoggedIn> {
        let Self { version: (version_name, version), heartbeat, .. } = self;
        let Some(identity) = shared.settings().users.log_in(&self.login, &self.passcode).await else {
            tracing::warn!(
                login = self.login.chars().take(QUOTED_CHARACTERS).collect::<String>(),
                "refused a login"
            );
            return Err(ProtocolError::Other("the login or the passcode is wrong"));
        };
        tracing::Span::current().record("user", identity.name());
        let client = ClientInfo::new(peer, identity.name(), self.client_id.as_deref());
        let session = Session::open(shared.hub.clone(), shared.router.clone(), identity, client)?;
        tracing::info!(connection = session.client().connection_id, client_id = self.client_id, "logged in");
        let (sends, wants, mut reply) =
            (heartbeat.outgoing.period_millis, heartbeat.incoming.period_millis, Vec::new());
        Head::new(&mut reply, version, "CONNECTED")
            .text("version", version_name)
            .text("server", SERVER)
            .text("session", &session.client().connection_id)
            .display("heart-beat", format_args!("{sends},{wants}"))
            .optional("receipt-id", self.receipt.as_deref())
            .finish(b"");
        Ok(LoggedIn { session, version, heartbeat, reply })
    }
}
