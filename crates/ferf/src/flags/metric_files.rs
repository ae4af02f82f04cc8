//! The user's own files of metrics.

use std::path::PathBuf;

use record::event::Catalog;

#[derive(clap::Args, Debug)]
pub struct MetricFileFlags {
    /// Take metrics and events from this JSON file too; may be repeated
    #[arg(long, value_name = "FILE")]
    metrics_file: Vec<PathBuf>,
}

impl MetricFileFlags {
    /// Fails if one of these files cannot be used.
    pub fn catalog(&self) -> anyhow::Result<Catalog> {
        let catalog = Catalog::local_with(&self.metrics_file);
        for file in &self.metrics_file {
            let mut errors = catalog
                .core_tables()
                .iter()
                .flat_map(|table| &table.loaded.errors);
            if let Some(error) = errors.find(|error| error.path.starts_with(file)) {
                anyhow::bail!("{error}");
            }
        }
        Ok(catalog)
    }
}
