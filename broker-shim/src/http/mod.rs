//! The health check, the metrics, the operators' API and the console. `docs/http.md` describes them.
//!
//! They have threads of their own, so that they neither hold up STOMP nor wait for it.

mod app;
mod assets;
mod backup;
mod browse;
mod caller;
mod changes;
mod guard;
mod health;
mod listener;
mod metrics;
mod problem;
mod selection;
mod status;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use self::app::App;
use crate::shared::Shared;
use crate::{Config, Error};

/// Serves HTTP until it is dropped.
pub(crate) struct Http(Option<Runtime>);

impl Http {
    pub fn start(
        shared: &Arc<Shared>,
        config: &Config,
        bind: impl FnOnce(&Runtime) -> Result<TcpListener, Error>,
    ) -> Result<Self, Error> {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("stowlog-http").enable_all().build();
        let runtime = runtime.map_err(Error::System)?;
        let listener = bind(&runtime)?;
        let scheme = if shared.tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/", listener.local_addr().map_err(Error::System)?);
        tracing::info!(%url, "serving the console");
        runtime.spawn(listener::serve(
            listener,
            shared.tls.clone(),
            router(App::new(shared.clone(), config)),
        ));
        Ok(Self(Some(runtime)))
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        // A long move or backup must not delay stopping. Closing the store ends it.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/metrics", get(metrics::scrape))
        .route("/api/status", get(status::status))
        .route("/api/report", get(status::report))
        .route("/api/messages", get(browse::messages))
        .route("/api/body", get(browse::body))
        .route("/api/purge", post(changes::purge))
        .route("/api/move", post(changes::relocate))
        .route("/api/retry", post(changes::retry))
        .route("/api/replay", post(changes::replay))
        .route("/api/delete", post(changes::delete))
        .route("/api/unsubscribe", post(changes::unsubscribe))
        .route("/api/settle", post(changes::settle))
        .route("/api/compact", post(changes::compact))
        .route("/api/backup", get(backup::progress).post(backup::start))
        .fallback_service(get(assets::asset))
        .layer(middleware::from_fn_with_state(app.clone(), caller::log_in))
        // A load balancer's probe has no password, so this comes after the layer that asks for one.
        .route("/healthz", get(health::check))
        .layer(middleware::from_fn_with_state(app.clone(), guard::guard))
        .with_state(app)
}
