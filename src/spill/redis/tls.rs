//! TLS for `rediss://`, by rustls, with the system's root certificates.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::spill::{Error, ErrorKind};

pub(super) struct Client {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Client {
    pub(super) fn new(host: &str) -> Result<Self, Error> {
        let failed = |cause: &dyn Display| {
            Error::new(ErrorKind::Invalid, format!("TLS cannot be set up: {cause}"))
        };
        let found = rustls_native_certs::load_native_certs();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let causes: String = found.errors.iter().map(|e| format!(" ({e})")).collect();
            return Err(failed(&format_args!(
                "there are no root certificates{causes}; install some, or set SSL_CERT_FILE"
            )));
        }
        // Left to itself, rustls panics if the program links two providers and installs neither.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds quickly"
        )]
        let provider = CryptoProvider::get_default()
            .map_or_else(|| Arc::new(ring::default_provider()), Arc::clone);
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| failed(&error))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            config: Arc::new(config),
            name: ServerName::try_from(host.to_owned()).map_err(|error| failed(&error))?,
        })
    }

    pub(super) fn wrap<S: Read + Write>(
        &self,
        mut socket: S,
    ) -> io::Result<StreamOwned<ClientConnection, S>> {
        let tls = ClientConnection::new(Arc::clone(&self.config), self.name.clone());
        let mut tls = tls.map_err(io::Error::other)?;
        tls.complete_io(&mut socket)?;
        Ok(StreamOwned::new(tls, socket))
    }
}
