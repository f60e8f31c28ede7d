from opwire_cli import app

app(prog_name="opwire")
