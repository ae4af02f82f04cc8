//! Tables, trees, script text and exports.
