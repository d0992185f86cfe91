fn main() -> std::io::Result<()> {
    lssflow_codeid::emit_with_modules(Some("kinds"))
}
