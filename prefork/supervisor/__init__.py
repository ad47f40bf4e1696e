"""The master, which never imports the app.

policy, records      decide what should happen, with no clock, process or socket
loop                 makes it happen, through `templates` and `children`, and announces each event
releases, headroom   what the loop needs to know for a reload: the files as they are now, and the memory left
reporting/           tells operators and probes what is going on, and takes their commands
integrations/        keeps in step with the world outside: systemd, registries, the pid file, edited sources
master               puts these together; none of them imports it
"""
