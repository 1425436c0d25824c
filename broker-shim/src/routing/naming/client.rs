//! Who is at the other end of a session.

pub struct ClientInfo {
    pub connection_id: String,
    pub client_id: Option<String>,
    pub user: Option<String>,
}

impl ClientInfo {
    /// No two open sessions may have the same one.
    pub fn unique_name(&self) -> &str {
        self.client_id.as_deref().unwrap_or(&self.connection_id)
    }
}
