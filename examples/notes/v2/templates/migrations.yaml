{{ include "cozymigrate.migrations" . }}
