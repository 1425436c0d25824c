//! Who is asking, and what they may reach.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};

use super::app::App;
use super::problem::Problem;
use crate::routing::{Destination, RequestError};
use crate::users::{Identity, Right};
use crate::{Address, Kind};

#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    pub identity: Identity,
    /// An admin of all queues and topics, who may also reach temporary destinations and advisory topics.
    pub is_operator: bool,
}

pub async fn log_in(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let settings = app.shared.settings();
    let identity = match request.headers().typed_get::<Authorization<Basic>>() {
        Some(login) => settings.users.log_in(login.username(), login.password()).await.or_else(|| {
            tracing::warn!("refused an HTTP login");
            None
        }),
        None => settings.config.users.is_empty().then_some(Identity::Anyone),
    };
    let Some(identity) = identity else {
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "the user or the password is missing or wrong");
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="stowlog", charset="UTF-8""#)];
        return (challenge, problem).into_response();
    };
    let is_operator = [Kind::Queue, Kind::Topic]
        .into_iter()
        .all(|kind| identity.may(Right::Admin, &Address::new(kind, ">")));
    request.extensions_mut().insert(Caller { app, identity, is_operator });
    next.run(request).await
}

impl Caller {
    pub fn may(&self, right: Right, address: &Address) -> bool {
        self.is_operator || self.identity.may(right, address)
    }

    pub fn must_be_operator(&self) -> Result<(), Problem> {
        let refusal = || Problem::forbidden("this takes the admin right to both /queue/> and /topic/>");
        self.is_operator.then_some(()).ok_or_else(refusal)
    }

    /// An existing destination that the caller is an admin of.
    pub fn place(&self, name: &str) -> Result<Arc<Destination>, Problem> {
        let registry = &self.app.shared.hub.registry;
        // A store made with the library may have names that do not parse as addresses, so labels come first.
        let exact = registry.destinations().into_iter().find(|place| place.label == name);
        let address = exact.map_or_else(|| name.parse(), |place| Ok(place.address.clone()));
        let address = address.map_err(RequestError::from)?;
        if !self.may(Right::Admin, &address) {
            return Err(RequestError::Forbidden { action: "administer", address }.into());
        }
        registry.find(&address).ok_or_else(|| Problem::unknown("destination", address))
    }

    /// Finds or creates a queue for the caller to put messages in.
    pub fn target(&self, address: &Address) -> Result<Arc<Destination>, Problem> {
        if address.kind != Kind::Queue || address.is_pattern() || address.is_temporary() {
            return Err(Problem::invalid(format!("{address} is not the name of one lasting queue")));
        }
        if !self.may(Right::Send, address) {
            return Err(RequestError::Forbidden { action: "send to", address: address.clone() }.into());
        }
        Ok(self.app.shared.hub.open(address)?)
    }
}
