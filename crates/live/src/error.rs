//! The errors of the crates that this one joins.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Record(#[from] record::Error),
    #[error(transparent)]
    Open(#[from] profile::OpenError),
    #[error(transparent)]
    Engine(#[from] profile::Error),
    #[error(transparent)]
    Symbols(#[from] symbols::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
