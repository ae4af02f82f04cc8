//! Tables, trees, script text and exports.

pub mod annotation;
