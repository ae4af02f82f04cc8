//! Groups of flags that several commands share. Each turns itself into a library's options.

mod code;
mod core_types;
mod display;
mod events;
mod filters;
mod given;
pub mod guests;
mod input;
mod itrace;
mod metric_files;
mod refused;
mod reshape;
pub mod sampling;
mod symbols;
mod table;
pub mod times;
mod waits;
mod wall;

pub use self::code::CodeFlags;
pub use self::core_types::CoreTypeFlags;
pub use self::display::DisplayFlags;
pub use self::events::{EventFlags, TargetFlags, TimingFlags};
pub use self::filters::{CgroupFlags, FilterFlags};
pub use self::given::GivenFlags;
pub use self::input::{HeaderFlags, InputFlags, ReadFlags};
#[cfg(test)]
pub use self::refused::REFUSED;
pub use self::refused::{lacking_in_report_and_script, refused};
pub use self::reshape::ReshapeFlags;
pub use self::symbols::{SymbolFlags, cache_dir, set_default_cache_dir};
pub use self::table::{FrameFlags, Percentage, StackFlags, TableFlags, require_data_sources};
pub use self::waits::WaitFlags;
pub use self::wall::WallFlags;
pub use itrace::ItraceFlags;
pub use metric_files::MetricFileFlags;
