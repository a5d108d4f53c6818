fn main() -> std::io::Result<()> {
    ironstone_fingerprint::export()
}
