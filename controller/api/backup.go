package api

import "net/http"

// TakeBackup is a POST because a backup holds the CA's key and the API's tokens.
var TakeBackup = Endpoint[None, Download]{http.MethodPost, "/v1/backup", "The data directory at one moment, for panaceactl restore"}
