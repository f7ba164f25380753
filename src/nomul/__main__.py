from nomul.cli import run

run()
