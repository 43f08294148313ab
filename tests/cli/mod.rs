//! What users type and read: messages, reports and the manual.

mod bad_input;
mod conventions;
mod html_report;
mod library;
mod manual;
mod streams;
mod text_reports;
