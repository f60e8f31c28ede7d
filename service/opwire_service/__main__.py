from opwire_service.cli import app

app(prog_name="opwire")
